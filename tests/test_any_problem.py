"""A problem with no checks of its own: hard inputs, guard zones, quantised outputs, and Triton without a GPU."""

import sys

import pytest
import yaml

import arena
from arena.workspace import files

PRELUDE = "import torch\nimport torch.nn.functional as F\n\n\n"
RMS = "x * (x.float().square().mean(1, keepdim=True) + 1e-6).rsqrt()"
WELFORD = "(x - x.mean(1, True)) * (x.var(1, False, True) + 1e-5).rsqrt()"
INT8 = "(x.float() / (x.float().abs().amax(1, True) / 127)).round()"
E8M0 = "x.abs().log2().ceil().exp2()"


@pytest.fixture
def judged(workspace, device):
    def judge(given, returned, reference, *solutions, **more):
        def program(expression):
            cast = f".to(torch.{returned.partition('[')[0]})" if returned else ""
            return f"{PRELUDE}def run(x):\n    {'return ' * bool(returned)}({expression}){cast}\n"

        definition = {"inputs": {"x": given}, "outputs": {"y": returned} if returned else {}, "timed": {"w": {}}}
        problem = {"definitions/p.yaml": yaml.safe_dump(definition | more), "reference/p.py": program(reference)}
        files.create(workspace, problem)
        paths = [workspace / f"s{n}.py" if isinstance(own, str) else own for n, own in enumerate(solutions)]
        files.create(workspace, {f"s{n}.py": program(own) for n, own in enumerate(solutions) if isinstance(own, str)})
        return arena.check("p", solutions=paths, device=device, seed=1)

    return judge


@pytest.mark.parametrize(
    ("given", "returned", "reference", "right", "wrong"),
    [
        ("float32[8, 100]", "", "x.softmax(1)", "(x - x.logsumexp(1, True)).exp()", "x.exp() / x.exp().sum(1, True)"),
        ("float32[8, 100]", "", RMS, "F.rms_norm(x, [100], eps=1e-6)", RMS.replace(" + 1e-6", "")),
        ("bfloat16[8, 4096]", "", RMS, "F.rms_norm(x, [4096], eps=1e-6)", RMS.replace(".mean", "[:, :3584].mean")),
        ("float32[8, 100]", "float32[8]", "x.amax(1)", "x.sort()[0][:, -1]", "x.amax(1).clamp_min(0)"),
        (
            "float32[8, 100]",
            "",
            "F.layer_norm(x, [100])",
            WELFORD,
            WELFORD.replace("x.var(1, False, True)", "(x * x).mean(1, True) - x.mean(1, True) ** 2"),
        ),
        ("float32[99]", "", "x.tanh()", "2 * (2 * x).sigmoid() - 1", "((2 * x).exp() - 1) / ((2 * x).exp() + 1)"),
        (
            "bfloat16[64, 512]",
            "int8[64, 512]",
            INT8,
            "(x.float() * (127 / x.float().abs().amax(1, True))).round()",
            INT8.replace("round", "floor"),
        ),
        ("float32[16, 512]", "float8_e4m3fn[16, 512]", "x", "x.double()", "x * (x.abs() >= 2**-6)"),
        (
            "float32[64]",
            "float8_e8m0fnu[64]",
            E8M0,
            "x.abs().double().log2().ceil().exp2()",
            f"{E8M0} / (1 + 7 * (x > 1))",
        ),
    ],
    ids=["maximum", "epsilon", "whole-row", "negative", "offset", "overflow", "halves", "subnormals", "e8m0"],
)
def test_a_right_solution_passes_and_a_nearly_right_one_fails(judged, given, returned, reference, right, wrong):
    results = judged(given, returned or given, reference, right, wrong)
    assert [result.status for result in results] == ["passed", "incorrect"], [result.reason for result in results]


def test_inputs_stay_within_a_stated_range(judged):
    solutions = "x.exp() / x.exp().sum(1, True)", "x.clamp(0, 5).softmax(1)"
    results = judged("float32[8, 100]", "float32[8, 100]", "x.softmax(1)", *solutions, range={"x": "0..6"})
    assert [result.status for result in results] == ["passed", "incorrect"]


@pytest.mark.parametrize("bad", [{"z": "0..1"}, {"x": "3..1"}, {"x": "wide"}])
def test_a_bad_range_is_refused(judged, bad):
    with pytest.raises(arena.UsageError, match=r"p\.yaml.*range"):
        judged("float32[8]", "float32[8]", "x + 1", "x + 1", range=bad)


def test_an_update_in_place_is_judged_on_the_part_that_changed(judged):
    update = "x[:16].copy_(x[16:32] * {})"
    results = judged("inplace bfloat16[1024, 128]", "", update.format(1), update.format(1), update.format(1.02))
    assert [result.status for result in results] == ["passed", "incorrect"]


def test_a_solution_may_keep_a_constant_output(judged, workspace):
    code = "def run(x, kept={}):\n    return kept.setdefault(0, x.new_ones(x.shape))\n"
    files.create(workspace, {"kept.py": code})
    assert judged("float32[8]", "float32[8]", "torch.ones_like(x)", workspace / "kept.py")[0].status == "passed"


def test_triton_kernels_get_the_same_verdicts_with_and_without_a_gpu(judged, entry):
    names = (
        "uses_libdevice_and_a_float_argument",
        "stores_past_the_end",
        "loads_past_the_end",
        "accumulates_while_tuned",
    )
    results = judged("float32[100]", "float32[100]", "2 * x", *(entry("small_kernels", name) for name in names))
    assert [result.status for result in results] == ["passed"] + ["incorrect"] * 3, [r.reason for r in results]
    assert "stores to offset 100 of" in results[1].reason


def test_a_compile_error_names_its_line_in_an_imported_package(workspace, tmp_path, monkeypatch, cli):
    kernel = (
        "import triton\nimport triton.language as tl\n\n@triton.jit\ndef kernel(x):\n"
        "    tl.store(x + tl.arange(0, 4), tl.arange(0, 4) + tl.arange(0, 8))\n\n"
        "def run(x):\n    kernel[(1,)](x.clone())\n    return x.softmax(1)\n"
    )
    files.create(tmp_path, {"site/my_package.py": kernel, "shim/run.py": "from my_package import run\n"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site")])
    monkeypatch.setattr("arena.dispatch.local.ForkServer", arena.processes.process.ForkServer)
    done = cli("check --problem toy --device cpu --quick --solution", tmp_path / "shim")
    assert (done.code, "my_package.py, line 6" in " ".join(done.out.split())) == (1, True), done.out
