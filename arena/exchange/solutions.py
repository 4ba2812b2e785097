"""A Trace solution becomes a solution's files."""

import re
from pathlib import Path, PurePosixPath

import yaml

from arena import files
from arena.describe.problem import Problem
from arena.exchange import templates, trace
from arena.exchange.problems import Files, first_tensor, returning

LANGUAGES = ("python", "pytorch", "triton")


def convert(source: trace.Solution, problem: Problem, beside: Path) -> Files:
    """A source file without content lies in the folder `beside`."""
    languages = source.spec.languages or [source.spec.language or "no language"]
    if others := [language for language in languages if language.lower() not in LANGUAGES]:
        raise ValueError(f"it is written in {' and '.join(others)}; only Python and Triton can be imported")
    contents: Files = {}
    for file in source.sources:
        if not files.stays_inside(file.path):
            raise ValueError(f"the path {file.path!r} leaves its folder")
        content = (beside / file.path).read_bytes() if file.content is None else file.content
        contents[f"source/{PurePosixPath(file.path)}"] = content
    file_name, _, function = source.spec.entry_point.partition("::")
    entry = PurePosixPath("source", file_name)
    if str(entry) not in contents or entry.suffix != ".py" or not function:
        raise ValueError(f"its entry point {source.spec.entry_point!r} is no function of its Python sources")
    search = templates.SEARCH_SOURCE if len(contents) > 1 else ""
    head = templates.SOLUTION.format(
        search=search, module=".".join(["", *entry.with_suffix("").parts]), function=function
    )
    shapes = [spec.shape for spec in problem.inputs.values()]
    if source.spec.destination_passing_style:
        allocate = "zeros" if source.spec.languages else "empty"  # SOL-ExecBench promises zeros
        outputs = []
        for spec in problem.outputs.values():
            sizes = ", ".join(_expression(problem, size) for size in spec.shape or ())
            outputs.append(f"torch.{allocate}([{sizes}], dtype=torch.{spec.dtypes[0]}, device=device)")
        body = templates.FILLING.format(tensor=first_tensor(shapes), outputs=", ".join(outputs))
    else:
        body = returning({name: spec.dtypes[0] for name, spec in problem.outputs.items()}, shapes)
    manifest = {"problem": problem.name, "author": source.author, "description": source.description or ""}
    requires = {"requires": ["triton"]} if "triton" in languages else {}
    text = yaml.safe_dump(manifest | requires, sort_keys=False, allow_unicode=True)
    return contents | {"run.py": head + body, "solution.yaml": text}


def _expression(problem: Problem, size: str) -> str:
    """In `inputs`."""
    text = re.sub(r"\b[^\W\d]\w*\b(?!\()", lambda name: _size(problem, name[0]), size)
    return f"int({text.replace('ceil(', '(lambda x: -(-x // 1))(')})" if "/" in size else text


def _size(problem: Problem, term: str) -> str:
    known = {}
    for number, (name, spec) in enumerate(problem.inputs.items()):
        if spec.shape is None:
            known[name] = f"inputs[{number}]"
        for axis in spec.names:
            if (dimension := spec.dimension(axis)) is not None:
                known.setdefault(axis, f"inputs[{number}].shape[{dimension}]")
    if term in known:
        return known[term]
    # Only the outputs show this axis, so the workloads must tell how it follows from the inputs.
    workloads = [workload.values for workload in problem.workloads.values() if term in workload.values]
    keys = [axis for axis in known if all(axis in values for values in workloads)]
    pairs = {(tuple(values[axis] for axis in keys), values[term]) for values in workloads}
    if len({size for _, size in pairs}) == 1:
        return str(workloads[0][term])
    if not pairs or len(dict(pairs)) < len(pairs):
        raise ValueError(f"its inputs do not settle the size {term!r} of its outputs")
    return f"{dict(sorted(pairs))!r}[{''.join(f'{known[axis]}, ' for axis in keys)}]"
