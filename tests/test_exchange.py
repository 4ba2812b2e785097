import json

import pytest
import records
import torch
from safetensors.torch import save_file

import arena

SPEC = {"shape": ["rows", "width"], "dtype": "float32"}
DEFINITION = {
    "name": "scale.v1",
    "op_type": "elementwise",
    "axes": {"rows": {}, "width": {"value": 8}},
    "inputs": {"x": SPEC, "gain": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": SPEC},
    "reference": "def cost():\n    pass\n\ndef run(x, gain):\n    return x * gain",
}
MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, 6), nn.BatchNorm1d(6), nn.Dropout(0.5))

    def forward(self, x, gain):
        return self.layers(x) * gain

def get_inputs():
    return [torch.rand(16, 4), 2.0]

def get_init_inputs():
    return [4]
"""


def write(path, *objects):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(item) + "\r\n" for item in objects), encoding="utf-8-sig")


def solution(name, sources, definition="scale.v1", **spec):
    spec = {"language": "python", "entry_point": "main.py::go"} | spec
    listed = [{"path": path, "content": content} for path, content in sources.items()]
    return {"name": name, "definition": definition, "author": "Zoë", "spec": spec, "sources": listed}


def workload(name, x):
    inputs = {"x": x, "gain": {"type": "scalar", "value": 1e-3}}
    return {"definition": "scale.v1", "workload": {"uuid": name, "axes": {"rows": 2}, "inputs": inputs}}


def blob(path):
    return {"type": "safetensors", "path": path, "tensor_key": "key"}


def statuses(problem, **options):
    return {(r.solution, r.workload): r.status for r in arena.check(problem, device="cpu", **options)}


@pytest.fixture
def traces(tmp_path):
    root = tmp_path / "set"
    write(root / "definitions/a/scale.json", DEFINITION)
    save_file({"key": torch.full((2, 8), 5.0)}, root / "data.safetensors")
    (root / "lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    sources = {"random": {"type": "random"}, "007": blob("./data.safetensors")}
    sources |= {"pointer": blob("lfs.safetensors"), "escape": blob("../data.safetensors")}
    write(root / "workloads/a/scale.jsonl", *(workload(name, x) for name, x in sources.items()))
    fills = {"main.py": "from .util import go", "util.py": "def go(x, gain, y):\n    y.copy_(x * gain)"}
    returns = {"main.py": "def go(x, gain):\n    return x * 0 + 5 * gain"}
    found = [
        solution("fills", fills),
        solution("../../knows 5", returns, destination_passing_style=False),
        solution("cuda", {"main.cu": "x"}, language="cuda", entry_point="main.cu::go"),
        solution("escapes", {"main.py": "x", "../../../evil.py": "x"}),
    ]
    for number, item in enumerate(found):
        write(root / f"solutions/{number}.json", item)
    (root / "solutions/torn.json").write_text("{")
    return root


def test_a_trace_set_imports_with_its_data_and_both_calling_styles(workspace, traces, cli):
    done = cli("import --json", traces).json
    assert (done["problems"], done["solutions"]) == (["scale_v1"], ["fills", "knows_5"])
    reasons = " ".join(item["reason"] for item in done["left_out"])
    assert len(done["left_out"]) == 5
    for cause in "Git LFS pointer", "leaves the set", "PYBIND11_MODULE", "leaves its folder", "truncated":
        assert cause in reasons
    assert not list(workspace.parent.rglob("evil.py"))
    assert statuses("scale_v1") == {
        ("fills", "random"): "passed",
        ("fills", "007"): "passed",
        ("knows_5", "random"): "incorrect",
        ("knows_5", "007"): "passed",
    }
    assert cli("new mine --problem scale_v1").code == cli("check --problem scale_v1 --solution mine").code == 0


def test_importing_overwrites_nothing(workspace, traces, cli):
    cli("import", traces)
    (workspace / "solutions/fills/run.py").write_text("mine")
    before = {file: file.read_bytes() for file in workspace.rglob("*.*") if file.is_file()}
    assert cli("import", traces).code == 1
    assert {file: file.read_bytes() for file in workspace.rglob("*.*") if file.is_file()} == before
    assert cli("import nowhere").code == 2


def test_a_sol_problem_imports_with_computed_axes_and_its_own_generator(workspace, tmp_path, cli):
    reference = """
import torch
def make(sizes, device):
    return {"x": torch.rand(sizes["rows"], 4, device=device) + 1}
def run(x):
    return {"y": x.log().repeat(2, 1), "count": len(x)}
"""
    axes = {"rows": {"type": "var"}, "twice": {"type": "expr", "expression": "rows * 4 / 2"}}
    outputs = {"y": {"shape": ["twice", "4"], "dtype": "float32"}, "count": {"shape": None, "dtype": "int32"}}
    definition = {"name": "logs", "axes": axes, "inputs": {"x": {"shape": ["rows", "4"], "dtype": "float32"}}}
    definition |= {"outputs": outputs, "reference": reference, "custom_inputs_entrypoint": "make"}
    write(tmp_path / "L1/logs/definition.json", definition)
    lines = [{"uuid": f"r{rows}", "axes": {"rows": rows}, "inputs": {"x": {"type": "custom"}}} for rows in (2, 3)]
    write(tmp_path / "L1/logs/workload.jsonl", *lines)
    assert cli("import", tmp_path / "L1").code == 0
    (tmp_path / "util.py").write_text("def go(x, y, count):\n    y += x.log().repeat(2, 1)\n    count += len(x)")
    sources = {"main.py": "from util import go", "util.py": None}
    write(tmp_path / "mine.json", solution("mine", sources, "logs", language=None, languages=["pytorch"]))
    assert cli("import", tmp_path / "mine.json").code == 0
    assert statuses("logs") == {("mine", "r2"): "passed", ("mine", "r3"): "passed"}


def test_a_kernelbench_file_imports_with_its_parameters_as_constants(workspace, tmp_path, cli):
    (tmp_path / "12_Linear Norm.py").write_text(MODEL)
    assert cli("import --json", tmp_path / "12_Linear Norm.py").json["problems"] == ["12_Linear_Norm"]
    assert "constant float32[6, 4]" in (workspace / "definitions/12_Linear_Norm.yaml").read_text()
    assert cli("validate --problem 12_Linear_Norm --device cpu").code == 0
    assert cli("new mine --problem 12_Linear_Norm").code == 0
    assert statuses("12_Linear_Norm") == {("mine", "default"): "passed"}


def test_an_imported_sampler_gets_the_exact_test(workspace, tmp_path, cli, entry):
    inputs = {"probs": {"shape": ["n", "v"], "dtype": "float32"}, "top_k": {"shape": ["n"], "dtype": "int32"}}
    definition = {"name": "top_k_v500", "op_type": "sampling", "axes": {"n": {}, "v": {"value": 500}}}
    definition |= {"inputs": inputs, "outputs": {"ids": {"shape": ["n"], "dtype": "int64"}}, "reference": "run = 0"}
    write(tmp_path / "set/d.json", definition)
    write(tmp_path / "set/w.jsonl", {"definition": "top_k_v500", "workload": {"uuid": "w", "axes": {"n": 8}}})
    assert cli("import", tmp_path / "set").code == 0
    solutions = [entry("samplers", "inverse_cdf"), entry("samplers", "one_too_many")]
    found = statuses("top_k_v500", solutions=solutions, workloads=["w", "k-off-by-one"], seed=1)
    assert found["inverse_cdf", "w"] == found["inverse_cdf", "k-off-by-one"] == "passed"
    assert found["one_too_many", "k-off-by-one"] == "incorrect"


@pytest.mark.parametrize("problem", ["fused_mm_sampling", "rejection_sampling", "top_k_per_row_decode"])
def test_a_problem_that_the_format_cannot_express_is_refused(workspace, cli, problem):
    finished = cli("export --out out --problem", problem)
    assert (finished.code, "cannot be expressed" in finished.err) == (2, True)
    assert not (workspace / "out").exists()


def test_an_export_imports_again(submit, tmp_path, cli):
    submit("mine")
    assert cli("export --problem toy --out", tmp_path / "out").code == 0
    assert "exists already" in cli("export --problem toy --out", tmp_path / "out").err
    (tmp_path / "other").mkdir()
    assert cli("import", tmp_path / "out", "--workspace", tmp_path / "other").code == 0
    assert set(statuses("toy", workspace=tmp_path / "other").values()) == {"passed"}


def test_an_export_opens_in_the_real_loader(submit, workspace, cli):
    loader = pytest.importorskip("flashinfer_bench.data")
    submit("mine", manifest="problem: toy\nauthor: Zoë\n").joinpath("__init__.py").touch()
    records.save(workspace / "results", records.make("mine"), records.make("mine", "small", status="incorrect"))
    for problem in "toy", "top_k_sampling", "gqa_paged_decode":
        assert cli("export --out out --problem", problem).code == 0
    found = loader.TraceSet.from_path(str(workspace / "out"))
    assert found.definitions["top_k_sampling"].op_type == "sampling"
    assert [trace.evaluation.status.value for trace in found.traces["toy"]] == ["PASSED", "INCORRECT_NUMERICAL"]
    assert found.traces["toy"][0].evaluation.performance.latency_ms == 0.02
    assert not found.solutions["toy"][0].spec.destination_passing_style
    first = found.workloads["gqa_paged_decode"][0].workload
    assert (first.axes["batch_size_plus_1"], first.inputs["kv_indptr"].type) == (2, "safetensors")
