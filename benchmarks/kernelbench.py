"""Imports a folder of KernelBench problems, and judges a right and a wrong ModelNew of each.

With `--small` or `--smaller`, the sizes at the top level of each file are divided, so that a CPU can do it.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

import arena
import arena.workspace.problem
from arena.exchange.importing import import_path
from arena.workspace import files
from arena.workspace.catalog import Workspace

DIVISORS = {"--small": {4096: 32, 256: 8}, "--smaller": {4096: 128, 256: 16, 16: 4}}  # for sizes from these up
RIGHT = "\n\nclass ModelNew(Model):\n    pass\n"
WRONG = """

class ModelNew(Model):
    def forward(self, *inputs):
        output = super().forward(*inputs).contiguous()
        output.view(-1)[-1] += 0.01 + output.view(-1)[-1].abs() / 100 if output.is_floating_point() else 9
        return output
"""


def shrunk(source: str, way: str) -> str:
    def smaller(number: re.Match[str]) -> str:
        size = int(number[0])
        return str(size // next((by for least, by in DIVISORS[way].items() if size >= least), 1))

    def in_line(line: re.Match[str]) -> str:
        is_batch = way == "--small" and line[0].startswith("batch_size =")
        return "batch_size = 2" if is_batch else re.sub(r"(?<![\w.])\d+(?![\w.])", smaller, line[0])

    return re.sub(r"(?m)^\w[\w, ]* = .*", in_line, source)


def check(judge: arena.Judge, root: str, source: str) -> list[arena.Result]:
    files.replace(file := Path(root, "entry.py"), source)
    return judge.check(file)


def main(folder: Path, small: str = "") -> None:
    print("problem, GiB of inputs, GiB of outputs; the status and seconds of the right one, and of the wrong one")
    with tempfile.TemporaryDirectory() as root:
        if small:
            arena.workspace.problem.CPU_INPUT_BYTES = 1 << 30  # some models' weights alone are past the usual limit
            files.create(
                Path(root), {f"small/{file.name}": shrunk(file.read_text(), small) for file in folder.glob("*.py")}
            )
        imported = import_path(Path(root, "small") if small else folder, Workspace(root), 60)
        for item in imported.left_out:
            print("left out", Path(item.source).name, item.reason, flush=True)
        for name in imported.problems:
            problem, source = Workspace(root).problem(name), Path(root, "reference", f"source_{name}.py").read_text()
            sizes = problem.input_bytes(problem.workloads["default"]), problem.output_bytes({})
            cells = [name, *(f"{size / 2**30:.2f}" for size in sizes)]
            with arena.Judge(name, workspace=root) as judge:
                for ending in RIGHT, WRONG:
                    began, (result,) = time.perf_counter(), check(judge, root, source + ending)
                    cells += [result.status, f"{time.perf_counter() - began:.1f}"]
                    cells += [result.reason] * (result.status != ("passed" if ending is RIGHT else "incorrect"))
            print(*cells, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
