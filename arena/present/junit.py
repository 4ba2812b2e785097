"""Verdicts as JUnit XML, which CI systems display."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple
from xml.etree import ElementTree

from arena.outcomes.errors import ArenaError
from arena.outcomes.result import Result
from arena.present import text
from arena.present.text import printable

if TYPE_CHECKING:
    from arena.inspecting.comparison import Comparison


class Case(NamedTuple):
    problem: str
    solution: str
    workload: str
    outcome: Literal["failure", "skipped"] | None
    message: str
    details: str = ""


def of_result(result: Result, strict: bool) -> Case:
    skipped, failure = result.status == "skipped", result.failure
    details = f"{failure.traceback}{failure.log}\n{failure.command}".strip() if failure else ""
    outcome: Literal["failure", "skipped"] | None = "skipped" if skipped else None
    if result.failed or (strict and skipped):
        outcome = "failure"
    name = text.with_settings(result.workload, result.settings)
    return Case(result.problem, result.solution, name, outcome, f"{result.status}: {result.reason}", details)


def of_error(error: ArenaError) -> Case:
    return Case("arena", "files", str(error).partition(":")[0], "failure", str(error))


def of_changes(comparison: "Comparison") -> Iterator[Case]:
    for change in comparison.changes:
        message = " ".join(text.change(change)[6:]).lstrip("- ")
        case = Case(text.problem(change), change.solution, change.workload, None, message)
        skipped: Literal["skipped"] | None = "skipped" if change.verdict == "unmatched" else None
        yield case._replace(outcome="failure" if change in comparison.failures else skipped)


def document(cases: Iterable[Case]) -> bytes:
    root, suites = ElementTree.Element("testsuites"), {}
    for case in cases:
        if case.problem not in suites:
            suites[case.problem] = ElementTree.SubElement(root, "testsuite", name=printable(case.problem))
        names = {"classname": printable(f"{case.problem}.{case.solution}"), "name": printable(case.workload)}
        element = ElementTree.SubElement(suites[case.problem], "testcase", names)
        if case.outcome:
            ElementTree.SubElement(element, case.outcome, message=printable(case.message)).text = printable(
                case.details
            )
    for suite in suites.values():
        for attribute, path in ("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped"):
            suite.set(attribute, str(len(suite.findall(path))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)
