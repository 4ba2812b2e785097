"""What the published benchmarks really hold, in small cases of our own."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file
from test_exchange import solution, statuses, write

import arena
from arena.workspace import files

MODEL = """
import torch
from torch import nn
class {name}(nn.Module):
    def __init__(self, width):
        super().__init__()
        {layers}
    def forward(self, x):
        {forward}
def get_inputs():
    return [torch.rand(4, 8)]
def get_init_inputs():
    return [8]
"""
LAYERS = "self.a, self.b = nn.Linear(width, 8), nn.Linear(8, 8)"
FORWARD = "return self.b(self.a(x)) * 2"


def model(name="Model", layers=LAYERS, forward=FORWARD):
    return MODEL.format(name=name, layers=layers, forward=forward)


@pytest.fixture
def sol(workspace, tmp_path, cli):
    """Imports a problem of vectors in SOL-ExecBench's layout."""

    def bring(reference, inputs=("x",), workloads=({},), dtype="float32"):
        vector = {"shape": ["n"], "dtype": dtype}
        definition = {"name": "p", "axes": {"n": {}}, "inputs": dict.fromkeys(inputs, vector), "outputs": {"y": vector}}
        write(tmp_path / "set/definition.json", definition | {"reference": reference})
        lines = [{"uuid": f"w{number}", "axes": {"n": 300}} | own for number, own in enumerate(workloads)]
        write(tmp_path / "set/workload.jsonl", *lines)
        return cli("import --json", tmp_path / "set").json

    return bring


def passes(source, problem="p"):
    return arena.evaluate(problem, source, device="cpu", quick=True).passed


def test_a_model_new_gets_the_same_weights(workspace, tmp_path, cli):
    (tmp_path / "p.py").write_text(model())
    assert cli("import", tmp_path / "p.py").code == 0
    candidates = {
        "renamed": (LAYERS.replace("self.a", "self.c"), FORWARD.replace("self.a", "self.c")),
        "reordered": ("self.b, self.a = nn.Linear(8, 8), nn.Linear(width, 8)", FORWARD),
        "folded": (LAYERS + "; self.b.weight.data *= 2; self.b.bias.data *= 2", "return self.b(self.a(x))"),
        "wrong": (LAYERS, FORWARD + ".001"),
    }
    for name, parts in candidates.items():
        (workspace / f"{name}.py").write_text(model("ModelNew", *parts))
    found = statuses("p", solutions=[f"{name}.py" for name in candidates])
    assert list(found.values()) == ["passed"] * 3 + ["incorrect"]


def test_weights_that_start_as_constants_are_random(workspace, tmp_path, cli):
    (tmp_path / "p.py").write_text(model(layers="self.norm = nn.LayerNorm(width)", forward="return self.norm(x)"))
    assert cli("import", tmp_path / "p.py").code == 0
    layers, plain = "self.norm = nn.LayerNorm(width)", "nn.functional.layer_norm(x, [8])"
    assert passes(model("ModelNew", layers, f"return {plain} * self.norm.weight + self.norm.bias"))
    assert not passes(model("ModelNew", layers, f"return {plain}"))


def test_a_model_for_the_gpu_imports_in_another_precision(workspace, tmp_path, cli):
    (tmp_path / "p.py").write_text(model().replace("rand(4, 8)", "rand(4, 8).cuda()"))
    assert cli("import --dtype BFloat16", tmp_path / "p.py").code == 0
    assert "float32" not in (workspace / "definitions/p.yaml").read_text()
    assert passes(model("ModelNew"))
    on_gpu = model("ModelNew", forward=FORWARD.replace("(x)", "(x.cuda())"))
    assert torch.cuda.is_available() or arena.evaluate("p", on_gpu, device="cpu").results[0].status == "skipped"


TASK = {
    "set/contest/add_py/task.yml": """
files: [{name: submission.py, source: "@SUBMISSION@"}, {name: reference.py, source: reference.py},
        {name: utils.py, source: ../utils.py}]
description: Add one.
tests: [{size: 5, seed: 1}]
benchmarks: [{size: 64, seed: 2}]
""",
    "set/contest/utils.py": "def close(a, b):\n    return bool((a - b).abs().max() < 1e-3), 'too far'\n",
    "set/contest/add_py/reference.py": """
import torch
from utils import close
def generate_input(size, seed):
    rng = torch.Generator(device="cuda").manual_seed(seed)
    return torch.randn(size, device="cuda", generator=rng), {"step": 1}, torch.empty(size, device="cuda")
def ref_kernel(data):
    return data[0] + data[1]["step"]
def check_implementation(data, output):
    return close(ref_kernel(data), output)
""",
    "set/contest/add_py/submission.py": "import utils\ncustom_kernel = lambda data: data[2].copy_(data[0] + 1)\n",
}


def test_a_gpu_mode_task_judges_its_submissions_unchanged(workspace, tmp_path, cli):
    files.create(tmp_path, TASK)
    assert cli("import --json", tmp_path / "set").json["solutions"] == ["contest_add_submission"]
    assert [result.status for result in arena.run("contest_add", device="cpu")] == ["passed"] * 2
    assert "too far" in arena.evaluate("contest_add", "def custom_kernel(data):\n    return data[0] + 2\n").failure


def test_a_model_that_keeps_state_starts_each_call_afresh(workspace, tmp_path, cli):
    parts = LAYERS + "; self.last = torch.rand(4, 8)", "self.last = self.a(self.last + x); return self.last.clone()"
    (tmp_path / "p.py").write_text(model("Model", *parts) + model("ModelNew", *parts))
    assert cli("import --json", tmp_path / "p.py").json["solutions"] == ["p_new"]
    assert statuses("p") == {("p_new", "default"): "passed"}


def test_import_runs_only_problems_and_survives_them(workspace, tmp_path, cli):
    (folder := tmp_path / "set").mkdir()
    sources = {
        "helper": f"open({str(tmp_path / 'ran')!r}, 'w')",
        "hangs": model() + "import time; time.sleep(99)",
        "exits": model() + "import os; os._exit(4)",
        "random": model(forward="return x + torch.randn_like(x)"),
        "nan": model(forward="return (x - 1).sqrt()"),
        "huge": model(forward="return x.new_ones(1 << 20, 1 << 12)"),
    }
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    done = cli("import --json --timeout 8", folder).json
    assert (done["problems"], (tmp_path / "ran").exists()) == (["huge"], False)
    causes = ["code 4", "within 8 s", "not run", "NaN", "at random"]
    assert [cause in item["reason"] for cause, item in zip(causes, done["left_out"], strict=True)] == [True] * 5


def test_inputs_follow_their_names_and_the_order_of_the_reference(sol):
    reference = "def helper(x_var, norm_weight):\n    return x_var.rsqrt() - norm_weight"
    assert sol(reference, inputs=["norm_weight", "x_var"])["problems"] == ["p"]
    assert passes("def run(x_var, norm_weight):\n    assert x_var.min() >= 0.1\n    return x_var**-0.5 - 1\n")


def test_a_sources_tolerance_is_honoured_but_zeros_fail(sol):
    done = sol("def run(x):\n    return x / 100", workloads=[{"tolerance": {"max_atol": 0.1}}])
    assert "as a whole" in next(iter(done["notes"]))
    assert (passes("run = lambda x: x / 90"), passes("run = lambda x: x * 0")) == (True, False)


def test_a_bad_workload_costs_only_itself(sol, tmp_path, monkeypatch):
    (tmp_path / "data/trace").mkdir(parents=True)
    save_file({"x": torch.ones(300)}, tmp_path / "data/trace/x.safetensors")
    monkeypatch.setenv("FLASHINFER_TRACE_DIR", str(tmp_path / "data/trace"))
    blob = {"inputs": {"x": {"type": "safetensors", "path": "data/trace/x.safetensors", "tensor_key": "x"}}}
    workloads = [{"axes": {"n": 1 << 50}}, {"axes": {"n": 1}}, blob, {"axes": {"n": 1 << 31}}]
    assert len(sol("def run(x):\n    return x + x[1]", workloads=workloads)["left_out"]) == 2
    found = arena.evaluate("p", "run = lambda x: x + 1", device="cpu").results
    assert [(result.workload, result.status) for result in found] == [("w2", "passed"), ("w3", "skipped")]


@pytest.mark.parametrize(
    "reference", ["def other(a, b): pass", "import absent\ndef run(x): pass", "def run(x):\n    return x[1:]"]
)
def test_a_reference_that_cannot_work_is_refused(sol, workspace, reference):
    done = sol(reference)
    assert (done["problems"], bool(done["left_out"]), (workspace / "reference/p.py").exists()) == ([], True, False)


def test_importing_again_adds_new_solutions(sol, tmp_path):
    sol("def run(x):\n    return x.view(torch.uint8).flip(0).view(x.dtype)", dtype="float4_e2m1")
    flips = "import torch\ndef go(x, y):\n    y.view(torch.uint8).copy_(x.view(torch.uint8).flip(0))"
    write(tmp_path / "set/mine.json", solution("mine", {"main.py": flips}, "p"))
    assert sol("def run(x): pass")["solutions"] == ["mine"]
    assert statuses("p") == {("mine", "w0"): "passed"}


def test_a_problem_without_a_tensor_input(workspace, tmp_path, cli, device):
    definition = {"name": "p", "axes": {}, "inputs": {"step": {"shape": None, "dtype": "float32"}}}
    definition |= {"outputs": {"y": {"shape": ["8"], "dtype": "float32"}}}
    write(
        tmp_path / "set/definition.json",
        definition | {"reference": "def run(step):\n    return torch.arange(8) * step"},
    )
    (tmp_path / "set/workload.jsonl").write_text(
        json.dumps({"uuid": "w", "inputs": {"step": {"type": "scalar", "value": 0.5}}})
    )
    assert cli("import", tmp_path / "set").code == cli("new mine --problem p").code == 0
    assert cli("run --problem p --device", device).code == 0


EXTENSION = """
#include <torch/csrc/utils/pybind.h>
#include <ATen/core/Tensor.h>
__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
void go(at::Tensor x, at::Tensor y) { twice<<<1, x.numel()>>>(x.data_ptr<float>(), y.data_ptr<float>()); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("go", &go); }
"""


def test_a_cuda_solution_builds_where_nvcc_exists(sol, tmp_path, device):
    write(
        tmp_path / "set/mine.json", solution("mine", {"a.cu": EXTENSION}, "p", language="cuda", entry_point="a.cu::go")
    )
    assert sol("def run(x):\n    return 2 * x")["solutions"] == ["mine"]
    (result,) = arena.check("p", device=device)
    assert result.status == ("passed" if device == "cuda" and shutil.which("nvcc") else "skipped"), result.failure
