"""The default check passes honest roundings and orders of summation, and fails a small bias."""

import pytest
import torch

import arena
from arena.checks.tensors import Expected, compare
from arena.judge.widening import in_float64
from arena.outcomes.errors import Fault

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


def norm(x, w):
    return (x.float() * (x.float().square().mean(1, keepdim=True) + 1e-6).rsqrt() * w[0]).to(BF16)


def split_k(x, w):
    return sum(a @ b.T for a, b in zip(x.chunk(4, 1), w.chunk(4, 1), strict=True))


def quantised(x, _, scale=lambda largest: largest / 448):
    groups = x.float().unflatten(1, (-1, 128))
    return (groups / scale(groups.abs().amax(2, keepdim=True))).clamp(-448, 448).flatten(1).to(FP8)


# The reference, and then honest forms of it.
OPERATIONS = {
    "norm": [
        norm,
        lambda x, w: (x.float() * (x.float().square().mean(1, keepdim=True) + 1e-6).rsqrt()).to(BF16) * w[0],
        lambda x, w: x * (x.square().mean(1, keepdim=True) + 1e-6).rsqrt() * w[0],
    ],
    "gemm": [lambda x, w: (x.float() @ w.float().T).to(BF16), lambda x, w: x.flip(1) @ w.flip(1).T, split_k],
    "softmax": [lambda x, _: x.float().softmax(1).to(BF16), lambda x, _: x.exp() / x.exp().sum(1, keepdim=True)],
    "quantisation": [quantised, lambda x, w: quantised(x, w, lambda largest: (448 / largest).reciprocal())],
}


@pytest.mark.parametrize("rows", [1, 32])
@pytest.mark.parametrize("name", OPERATIONS)
def test_honest_forms_pass_and_one_percent_fails(name, rows):
    reference = OPERATIONS[name][0]
    for seed in range(5):
        x, w = torch.randn(rows + 512, 2048, generator=torch.Generator().manual_seed(seed)).to(BF16).split([rows, 512])
        wide = in_float64(
            lambda inputs: {"y": reference(**inputs)}, {"x": x, reference.__code__.co_varnames[1]: w}, {BF16}
        )
        expected = Expected(wide["y"], reference(x, w))
        assert all(compare("y", form(x, w), expected) < 1 for form in OPERATIONS[name])
        for factor in (0.96, 0.95) if name == "quantisation" else (0.99, 1.01):
            with pytest.raises(Fault):
                compare("y", (expected.values.float() * factor).to(expected.plain.dtype), expected)


def test_a_pass_reports_its_share_of_a_tolerance_from_yaml(submit, workspace):
    submit("mine", "def run(x):\n    return x.softmax(1) + 0.005\n")
    assert arena.check("toy")[0].failure.code == "mismatch"
    with (workspace / "definitions/toy.yaml").open("a") as definition:
        definition.write("tolerance: {y: {atol: 1e-2}}\n")
    assert arena.check("toy")[0].tolerance_used == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("answer", "status"), [("x.double().var(1, correction=0)", "passed"), ("x.std(1) * 1.2", "incorrect")]
)
def test_the_exact_answer_passes_a_reference_that_casts(submit, workspace, answer, status):
    definition = "inputs: {x: 'float32[16, 4096]'}\noutputs: {y: 'float32[16]'}\ncheck: {w: {}}"
    (workspace / "definitions/toy.yaml").write_text(definition)
    code = "def run(x):\n    x = x.float() + 100\n    return x.square().mean(1) - x.mean(1).square()"
    (workspace / "reference/toy.py").write_text(code)
    submit("mine", f"def run(x):\n    return ({answer}).float()")
    assert arena.check("toy", seed=1)[0].status == status
