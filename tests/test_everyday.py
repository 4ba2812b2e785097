"""Problems beyond the samplers: the examples, every dtype, tolerances by workload, large outputs and `validate`."""

from pathlib import Path

import pytest
import torch

import arena
from arena.checks import tensors
from arena.outcomes.errors import Fault
from arena.protocol import Cost
from arena.tensors import pieces
from arena.timing import floor
from arena.workspace.spec import ITEM_BYTES

EXAMPLES = Path(__file__).parent.parent / "examples" / "problems"
DTYPES = sorted({str(value).removeprefix("torch.") for value in vars(torch).values() if isinstance(value, torch.dtype)})


@pytest.fixture
def define(workspace):
    def write(definition, reference):
        (workspace / "definitions/toy.yaml").write_text(definition)
        (workspace / "reference/toy.py").write_text(f"import torch\n{reference}\n")

    return write


@pytest.mark.parametrize("problem", ["moe_routing", "add_rmsnorm", "fp8_gemm"])
def test_an_example_tells_its_right_solution_from_its_wrong_one(problem, device, tmp_path):
    results = arena.run(problem, workspace=EXAMPLES, results=tmp_path, device=device, quick=True, seed=1)
    assert {r.status for r in results if r.solution.startswith("right")} == {"passed"}
    assert [r.status for r in results if r.solution.startswith("wrong")][-1] == "incorrect"


def test_every_dtype_of_torch_can_be_an_input_and_an_output(define, submit):
    assert {name: getattr(torch, name).itemsize for name in DTYPES} == ITEM_BYTES
    workloads = "".join(f"  {name}: {{x: {name}}}\n" for name in DTYPES)
    flip = "def run(x):\n    return x.view(torch.uint8).flip(0).view(x.dtype)"
    define(f"inputs:\n  x: {'|'.join(DTYPES)}[9, 16]\noutputs:\n  y: x.dtype[9, 16]\ncheck:\n{workloads}", flip)
    submit("right", f"import torch\n{flip}")
    submit("wrong", "import torch\ndef run(x):\n    return x.view(torch.uint8).roll(1, 0).view(x.dtype)")
    found = {(r.solution, r.workload): r.status for r in arena.check("toy", device="cpu", seed=1)}
    assert found == {(s, n): t for n in DTYPES for s, t in (("right", "passed"), ("wrong", "incorrect"))}


def test_a_4_bit_float_may_round_a_tie_the_other_way_but_no_further():
    codes = torch.randint(1, 6, (64, 64), generator=torch.Generator().manual_seed(0), dtype=torch.uint8) * 17
    expected, got = tensors.Expected(codes.view(torch.float4_e2m1fn_x2)), codes.clone()
    got[3, 5] += 1
    assert tensors.compare("y", got.view(torch.float4_e2m1fn_x2), expected) <= 1
    got[3, 5] ^= 0x80
    with pytest.raises(Fault, match=r"y\[3, 5\] is -"):
        tensors.compare("y", got.view(torch.float4_e2m1fn_x2), expected)


def test_the_compute_floor_follows_the_dtype(define, submit, monkeypatch):
    asked = []
    monkeypatch.setattr(floor, "_flops_a_microsecond", lambda device, dtype: asked.append(dtype) or 1e-3)
    (result,) = arena.run("fp8_gemm", workspace=EXAMPLES, solutions=["right_fp8_gemm"], workloads=["m256"], quick=True)
    assert (set(asked), result.floor_us) == ({torch.float8_e4m3fn}, pytest.approx(2 * 256 * 1024 * 1024 * 1e3))


@pytest.mark.gpu
def test_narrower_dtypes_have_lower_floors():
    times = [floor.measure_us(Cost(1, 1e13, dtype), "cuda:0") for dtype in (torch.int8, torch.half, torch.float)]
    assert times == sorted(times)


def test_a_workload_has_its_own_tolerance_with_outliers_and_a_cap(define, submit):
    tolerance = "tolerance:\n  loose: {atol: 0.1, outliers: 0.01, cap: 2}\n"
    shapes = "inputs:\n  x: float32[20, 50]\noutputs:\n  y: float32[20, 50]\n"
    define(f"{shapes}{tolerance}check:\n  loose:\n  plain:\n", "def run(x):\n    return 2 * x")
    edits = {"near": "y += 0.05", "few": "y[0, :9] += 1", "many": "y[0] += 1", "far": "y[9, 9] += 3"}
    for name, edit in (edits | {"nan": "y[9, 9] = float('nan')"}).items():
        submit(name, f"def run(x):\n    y = 2 * x\n    {edit}\n    return y\n")
    passed = {(r.solution, r.workload) for r in arena.check("toy", device="cpu") if not r.failed}
    assert passed == {("near", "loose"), ("few", "loose")}


@pytest.mark.parametrize("shape", [(1500, 1000), (2, 700_001), (1_400_000,)])
def test_a_large_output_is_checked_whole_in_pieces(define, submit, monkeypatch, shape):
    monkeypatch.setattr("arena.judge.oracle.PIECE_BYTES", 1 << 20)
    define(
        f"inputs:\n  x: float32{list(shape)}\noutputs:\n  y: float32{list(shape)}\ncheck:\n  w:\n", "run = torch.neg"
    )
    submit("right", "def run(x):\n    return 0 - x\n")
    submit("wrong", "def run(x):\n    y = -x\n    y.view(-1)[-2] += 1\n    return y\n")
    right, wrong = arena.check("toy", device="cpu")
    assert right.status == "passed"
    assert wrong.failure.place["index"] == str([*(size - 1 for size in shape[:-1]), shape[-1] - 2])
    whole = torch.zeros(shape)
    for number in range(7):
        pieces.Piece(number, 7).cut(whole).add_(1)
    assert (whole == 1).all()


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("x * 0 + 3", "a constant passes"),
        ("x + 1e-6", "a copy of x passes"),
        ("x * 0 + torch.arange(512)", "the answer to the first inputs, passes"),
    ],
)
def test_validate_flags_a_problem_that_takes_no_work(workspace, cli, body, complaint):
    (workspace / "reference/toy.py").write_text(f"import torch\ndef run(x):\n    return {body}\n")
    finished = cli("validate --device cpu --quick")
    assert (finished.code, f"{complaint} large" in finished.err) == (3, True), finished.err


def test_a_reference_can_use_autograd(define, submit):
    shapes = "inputs:\n  x: bfloat16[8, 64]\n  dy: x.dtype[8, 64]\noutputs:\n  dx: x.dtype[8, 64]\ncheck:\n  w:\n"
    reference = """
@torch.enable_grad()
def run(x, dy):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(x.tanh(), x, dy)[0]
"""
    define(shapes, reference)
    submit("right", "def run(x, dy):\n    return (dy * (1 - x.float().tanh() ** 2)).to(x.dtype)\n")
    submit("wrong", "def run(x, dy):\n    return dy * (1 - x.tanh())\n")
    assert [result.status for result in arena.check("toy", device="cpu")] == ["passed", "incorrect"]
