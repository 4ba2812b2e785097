"""What a definition and a reference can state, and that the blame for a failure goes to the right party."""

import subprocess
import sys

import pytest

import arena
from arena import UsageError
from arena.workspace import sizes


@pytest.fixture
def judge(workspace, submit):
    def write_and_check(definition, reference, solution=None, **options):
        (workspace / "definitions/toy.yaml").write_text(definition)
        (workspace / "reference/toy.py").write_text(f"import torch\nfrom arena.protocol import *\n{reference}")
        submit("mine", f"import torch\n{solution or reference}")
        return arena.check("toy", **{"seed": 1, "device": "cpu"} | options)

    return write_and_check


def codes(results):
    return [result.failure.code if result.failure else result.status for result in results]


@pytest.mark.parametrize(("size", "value"), [("a * b + 1", 199), ("(a + 3) / 4 * b", 54), ("ceil(a / 32)", 2)])
def test_sizes_multiply_and_divide(size, value):
    assert sizes.value(size, {"a": 33, "b": 6}) == value


def test_an_inexact_division_is_refused(judge):
    with pytest.raises(UsageError, match=r"check\.w: the size n / 2 is 7/2 with n = 7"):
        judge("axes: {n: 7}\ninputs: {x: 'float32[n]'}\noutputs: {y: 'float32[n / 2]'}\ncheck: {w: {}}", "run = 1")


def test_an_output_exists_when_an_input_is_given_even_as_0(judge):
    definition = """
inputs: {x: 'float32[4]', n: optional int}
outputs: {y: 'float32[4]', best: 'float32[1 + n] if n is given'}
check: {absent: {}, zero: {n: 0}, two: {n: 2}}"""
    reference = "def run(x, n=None):\n    return -x if n is None else (-x, x[: n + 1].clone())"
    assert codes(judge(definition, reference)) == ["passed"] * 3
    assert codes(judge(definition, reference, reference.replace("n is None", "not n")))[1] == "wrong-count"


@pytest.mark.parametrize(
    ("answer", "code"), [("15 - x.flip(1).argmax(1)", "passed"), ("x.argmin(1)", "false-predicate")]
)
def test_a_predicate_takes_any_of_several_right_answers(judge, answer, code):
    reference = """
def make_inputs(rng): return {"x": torch.randint(3, (9, 16), generator=rng)}
def run(x): return x.argmax(1)
def expect(x): return Predicate(lambda best: x[range(9), best] == x.amax(1), "must be a largest value")"""
    definition = "inputs: {x: 'int64[9, 16]'}\noutputs: {best: 'int64[9]'}\ncheck: {w: {}}"
    assert codes(judge(definition, reference, f"def run(x): return {answer}")) == [code]


def test_a_matched_output_follows_each_seed(judge):
    definition = "inputs: {x: 'float32[64]', seed: seed int}\noutputs: {y: 'float32[64]'}\ncheck: {w: {}}"
    reference = "def run(x, seed): return x * (torch.rand(64, generator=torch.Generator().manual_seed(seed)) > 0.5)"
    assert codes(judge(definition, reference)) == ["passed"]
    assert codes(judge(definition, reference, reference.replace("seed(seed)", "seed(0)"))) == ["mismatch"]


def test_a_stated_independence_holds_for_tensors_too(judge):
    definition = (
        "axes: {n: 6}\nindependent: n\ninputs: {x: 'float32[n, 9]'}\noutputs: {y: 'float32[n, 9]'}\ncheck: {w: {}}"
    )
    reference = "def run(x): return 2 * x"
    assert codes(judge(definition, reference)) == ["passed"]
    assert codes(judge(definition, reference, f"{reference} * (1 + 1e-6 * len(x))")) == ["depends-on-batch"]


def test_a_write_beside_an_inplace_view_is_seen(judge):
    definition = "inputs: {x: 'inplace float32[3, 8]'}\ncheck: {w: {}}"
    reference = "def make_inputs(rng): return {'x': torch.randn(3, 9, generator=rng)[:, :8]}\ndef run(x): x.neg_()"
    assert codes(judge(definition, reference)) == ["passed"]
    assert codes(judge(definition, reference, "def run(x): x.as_strided([27], [1]).neg_()")) == ["changed-input"]


@pytest.mark.parametrize("setting", ["set_num_threads(3)", "set_default_dtype(torch.float64)"])
def test_a_global_setting_of_the_solution_does_not_change_its_inputs(judge, setting):
    definition = "inputs: {x: 'float32[500000]'}\noutputs: {y: 'float32[500000]'}\ncheck: {w: {}}"
    reference = """
def make_inputs(rng): return {'x': (x := torch.rand(500000, generator=rng)) - x.mean()}
def run(x): return -x"""
    assert codes(judge(definition, reference, f"torch.{setting}\n{reference}")) == ["passed"]


KERNEL = """
import triton, triton.language as tl
@triton.jit
def kernel(X, Y):
    at = tl.arange(0, 1024)
    x = tl.load(X + at)
    tl.store(Y + at, {expression})
def run(x):
    y = torch.empty_like(x, dtype=torch.{dtype})
    kernel[(1,)](x, y)
    return y
"""


@pytest.mark.parametrize(
    ("dtype", "plain", "expression"),
    [
        ("bfloat16", "x * x + x", "x * x + x"),
        ("bfloat16", "x.clamp(min=0) - x.sum()", "tl.where(x > 0, x, 0) - tl.sum(x.to(tl.float32))"),
        ("float8_e4m3fn", "x.float() * 90", "(x.to(tl.float32) * 90).to(tl.float8e4nv)"),
        ("float8_e5m2", "x.float() / 9000", "(x.to(tl.float32) / 9000).to(tl.float8e5)"),
    ],
)
def test_the_interpreter_gets_narrow_floats_right(judge, dtype, plain, expression):
    definition = f"inputs: {{x: 'bfloat16[1024]'}}\noutputs: {{y: '{dtype}[1024]'}}\ncheck: {{w: {{}}}}"
    reference, kernel = (
        f"def run(x): return ({plain}).to(torch.{dtype})",
        KERNEL.format(expression=expression, dtype=dtype),
    )
    assert codes(judge(definition, reference, kernel)) == ["passed"]


def test_what_only_the_interpreter_cannot_run_is_a_skip(judge):
    definition = "inputs: {x: 'float32[1024]'}\noutputs: {y: 'float32[1024]'}\ncheck: {w: {}}"
    expression = "tl.inline_asm_elementwise('neg.f32 $0, $1;', '=f,f', [x], tl.float32, True, 1)"
    (result,) = judge(definition, "def run(x): return -x", KERNEL.format(expression=expression, dtype="float32"))
    assert result.status == "skipped", result.reason


def test_a_broken_triton_spares_a_pytorch_solution(submit, workspace, monkeypatch):
    submit("mine")
    (workspace / "triton").mkdir()
    (workspace / "triton/__init__.py").write_text("raise OSError('libtriton.so: undefined symbol')")
    done = subprocess.run([sys.executable, "-m", "arena", "run", "--problem", "toy"], capture_output=True)
    assert done.returncode == 0, done.stderr
