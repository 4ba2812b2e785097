"""Imports a folder of KernelBench problems, and judges a right and a wrong ModelNew of each.

With `--small` the batch is 2, and the file's other sizes from 256 up are divided by 8 or 32, so that a CPU can do it.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

import arena
from arena import files
from arena.describe.workspace import Workspace
from arena.exchange.importing import import_path

RIGHT = "\n\nclass ModelNew(Model):\n    pass\n"
WRONG = """

class ModelNew(Model):
    def forward(self, *inputs):
        output = super().forward(*inputs).contiguous()
        output.view(-1)[-1] += 0.01 + output.view(-1)[-1].abs() / 100 if output.is_floating_point() else 9
        return output
"""


def shrunk(source: str) -> str:
    def smaller(number: re.Match[str]) -> str:
        size = int(number[0])
        return str(size // 32 if size >= 4096 else size // 8 if size >= 256 else size)

    lines = [
        re.sub(r"(?<![\w.])\d+(?![\w.])", smaller, line) if re.match(r"\w[\w, ]* = ", line) else line
        for line in source.split("\n")
    ]
    return re.sub(r"(?m)^batch_size = .*", "batch_size = 2", "\n".join(lines))


def check(judge: arena.Judge, root: str, source: str) -> list[arena.Result]:
    files.replace(file := Path(root, "entry.py"), source)
    return judge.check(file)


def main(folder: Path, small: bool) -> None:
    print("problem, GiB of inputs, GiB of outputs; the status and seconds of the right one, and of the wrong one")
    with tempfile.TemporaryDirectory() as root:
        if small:
            files.create(Path(root), {f"small/{file.name}": shrunk(file.read_text()) for file in folder.glob("*.py")})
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
    main(Path(sys.argv[1]), "--small" in sys.argv)
