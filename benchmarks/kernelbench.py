"""Imports a folder of KernelBench problems, and judges a right and a wrong ModelNew of each at its real size."""

import sys
import tempfile
import time
from pathlib import Path

import arena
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


def main(folder: Path) -> None:
    print("problem, GiB of inputs, GiB of outputs; the status and seconds of the right one, and of the wrong one")
    with tempfile.TemporaryDirectory() as root:
        for name in import_path(folder, Workspace(root), 60).problems:
            problem, source = Workspace(root).problem(name), Path(root, "reference", f"source_{name}.py").read_text()
            sizes = problem.input_bytes(problem.workloads["default"]), problem.output_bytes({})
            cells = [name, *(f"{size / 2**30:.2f}" for size in sizes)]
            with arena.Judge(name, workspace=root) as judge:
                for ending in RIGHT, WRONG:
                    began, (result,) = time.perf_counter(), judge.evaluate(source + ending).results
                    cells += [result.status, f"{time.perf_counter() - began:.1f}"]
                    cells += [result.reason] * (result.status != ("passed" if ending is RIGHT else "incorrect"))
            print(*cells, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
