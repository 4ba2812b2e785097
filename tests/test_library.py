"""`arena.kernels` and its launcher, as far as a machine without a GPU can tell."""

import json
import subprocess
import sys
from inspect import signature
from pathlib import Path

import numpy
import pytest
import torch
from workloads import ONE_OF_EACH, inputs_of

import arena
from arena import kernels
from arena.kernels.launch import CompileError, Kernel
from arena.kernels.runtime import compiler
from arena.kernels.runtime.signature import Signature
from arena.tensors.inputs import call

SCALE = 'extern "C" __global__ void scale(float* x, long long n, float by) { x[threadIdx.x % n] *= by * FACTOR; }\n'


def test_importing_the_library_loads_none_of_the_harness():
    program = "import sys; from arena import kernels; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "arena.kernels.operator" in loaded
    assert [name for name in loaded if name.startswith("arena.") and not name.startswith("arena.kernels")] == []
    assert not {"msgspec", "scipy", "matplotlib", "yaml", "triton"} & set(loaded)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_function_has_the_signature_of_its_problem_and_compiles_whole(name, device):
    problem, inputs = inputs_of(name, device=device)
    function = getattr(kernels, name)
    parameters = signature(function).parameters.values()
    assert [p.name for p in parameters if p.kind != p.KEYWORD_ONLY] == list(problem.inputs)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
    answers = []
    for run in compiled, function, compiled:  # compiling may itself use the generator
        torch.manual_seed(1)
        answer = call(problem, run, inputs)
        answers.append(answer.sort().values if name == "top_k_per_row_decode" else answer)
    torch.testing.assert_close(answers[2], answers[1], rtol=0, atol=0)
    shapes = {name: value.to("meta") if torch.is_tensor(value) else value for name, value in inputs.items()}
    fake, real = (x if isinstance(x, tuple) else (x,) for x in (call(problem, function, shapes), answers[1]))
    assert [(x.shape, x.dtype, x.stride()) for x in fake] == [(x.shape, x.dtype, x.stride()) for x in real]


def test_two_draws_in_one_compiled_function_are_not_merged(device):
    probs, top_k = torch.full((64, 100), 0.01, device=device), torch.zeros(64, dtype=torch.int32, device=device)

    @torch.compile(fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
    def twice(probs):
        return kernels.top_k_sampling(probs, top_k), kernels.top_k_sampling(probs, top_k)

    assert not torch.equal(*twice(probs))


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_every_tensor_argument_is_checked(name, device):
    problem, inputs = inputs_of(name, device=device)
    for argument, value in inputs.items():
        if torch.is_tensor(value):
            wrong = [value.tolist()[:1] if value.ndim else 1.0, value.to("meta" if device == "cpu" else "cpu")]
            wrong += [value.to(torch.complex64), value[None]] if value.ndim else []
            for replacement in wrong[2:] if argument == next(iter(inputs)) else wrong:
                with pytest.raises((TypeError, ValueError), match=argument):
                    call(problem, getattr(kernels, name), inputs | {argument: replacement})


@pytest.mark.parametrize(
    ("major", "minor", "limit"), [(8, 0, 166912), (8, 6, 101376), (8, 9, 101376), (10, 0, 232448), (12, 0, 101376)]
)
def test_on_other_gpus_each_kernel_fits_or_the_library_falls_back(major, minor, limit):
    command = [sys.executable, Path(__file__).with_name("other_gpu.py"), str(major), str(minor), str(limit)]
    found = json.loads(subprocess.check_output(command))
    for name, (backend, needed) in found.items():
        assert backend == "triton" if "fused" in name else backend == "cuda" and 0 < needed <= limit, found


def test_every_kernel_compiles_with_the_oldest_nvrtc():
    oldest = next((file for folder in sys.path for file in Path(folder).glob("nvidia/*/lib/libnvrtc.so.12")), None)
    if oldest is None:
        pytest.skip("needs nvidia-cuda-nvrtc-cu12")
    command = [sys.executable, Path(__file__).with_name("other_gpu.py"), "9", "0", "232448", oldest]
    assert {backend for backend, _ in json.loads(subprocess.check_output(command)).values()} == {"cuda"}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.ones(1), 1, 2.0), ValueError, "x must be float32.* on a CUDA device, not torch.float32 on cpu"),
        ((None, 1, 2.0), TypeError, "x must be float32.* NoneType"),
        ((0x7F00, 1, 2.0), TypeError, "x must be float32.* int"),
        ((numpy.ones(1), 1, 2.0), TypeError, "x must be float32.* ndarray"),
        ((torch.ones(1), 1), TypeError, r"takes \(x, n, by\)"),
    ],
)
def test_the_launcher_refuses_a_wrong_argument_before_it_compiles(arguments, error, message):
    with pytest.raises(error, match=message):
        Kernel("nowhere.cu", "scale", "float32* x, int64 n, float32 by").launch(1, 32, *arguments)


@pytest.mark.parametrize("declared", ["float x", "float32 *", "tensor* x", "int64", "bfloat16 x"])
def test_a_wrong_declaration_is_named(declared):
    with pytest.raises(ValueError, match="is no parameter"):
        Kernel("nowhere.cu", "scale", declared)


@pytest.mark.parametrize(
    "declared", ["float32* x, int32 n, float32 by", "float32* x, int64 n, int32 by", "int64 x, int64 n, float32 by"]
)
def test_a_declaration_that_differs_from_the_kernel_does_not_compile(tmp_path, declared):
    (file := tmp_path / "kernel.cu").write_text(SCALE)
    compiler.compile_cubin(file, (9, 0), {"FACTOR": 1}, Signature("scale", "float32 *x, int64 n, float32 by").proof())
    with pytest.raises(CompileError, match="not those declared"):
        compiler.compile_cubin(file, (9, 0), {"FACTOR": 1}, Signature("scale", declared).proof())


def test_the_disk_cache_follows_headers_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (file := tmp_path / "kernel.cu").write_text('\ufeff#include "factor.cuh"\r\n' + SCALE)
    compiles, compile_now = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *arguments: compiles.append(1) or compile_now(*arguments))

    def cubin(factor):
        (tmp_path / "factor.cuh").write_text(f"#define FACTOR {factor}\n")
        return compiler.compile_cubin(file, (9, 0), {})

    assert (cubin(2) == cubin(2) != cubin(3), len(compiles)) == (True, 2)
    good = cubin(2)
    for cached in (tmp_path / "cache").rglob("*.cubin"):
        cached.write_bytes(cached.read_bytes()[:100])
    assert cubin(2) == good
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))  # no folder can be made there
    assert cubin(2) == good


def check_on_cpu(name, problem="toy", workload="small"):
    (result,) = arena.check(problem, solutions=[name], workloads=[workload], device="cpu", quick=True)
    return result


@pytest.mark.parametrize(
    ("language", "file", "old", "new", "healthy"),
    [
        ("triton", "run.py", "    offsets =", "    unused = [x for x in {1: 2}]\n    offsets =", "passed"),
        ("triton", "run.py", "    offsets =", "    while size < 0:\n        break\n    offsets =", "passed"),
        ("cuda", "kernel.cu", "source[index];", "source[index]", "skipped"),
        ("cuda", "kernel.cu", "long long size", "int size", "skipped"),
        ("cuda", "kernel.cu", 'extern "C" ', "", "skipped"),
    ],
)
def test_a_kernel_that_does_not_compile_is_an_error_without_a_gpu(workspace, cli, language, file, old, new, healthy):
    assert cli(f"new mine --problem toy --language {language}").code == 0
    assert check_on_cpu("mine").status == healthy
    edited = workspace / "solutions/mine" / file
    edited.write_text(edited.read_text().replace(old, new))
    result = check_on_cpu("mine")
    assert (result.status, result.failure.code) == ("error", "does-not-compile"), result.reason


def test_a_kernel_that_no_call_reaches_is_compiled_too(submit):
    source = submit("mine", "def run(x):\n    raise NotImplementedError\n") / "kernel.cu"
    source.write_text(SCALE)  # FACTOR would come from a launcher
    assert check_on_cpu("mine").status == "skipped"
    source.write_text(SCALE.replace("* FACTOR;", ""))
    assert check_on_cpu("mine").status == "error"


@pytest.mark.parametrize(
    ("source", "file", "workload"),
    [
        ("cuda_gqa_paged_decode", "tile.cuh", "long-tail"),
        ("cuda_top_k_sampling", "philox.cuh", "b1-k50"),
        ("cuda_fused_mm_sampling", "few_rows.cu", "single-row"),
    ],
)
def test_a_copy_of_a_built_in_kernel_stands_alone_and_uses_its_own_files(workspace, cli, source, file, workload):
    assert cli(f"new mine --from {source}").code == 0
    folder, problem = workspace / "solutions/mine", source.removeprefix("cuda_")
    assert not any("import arena" in (text := f.read_text()) or "from arena" in text for f in folder.iterdir())
    assert check_on_cpu("mine", problem, workload).status == "skipped"
    (folder / file).write_text((folder / file).read_text() + "not C++")
    assert check_on_cpu("mine", problem, workload).status == "error"


def test_new_refuses_a_copy_in_another_language_and_a_missing_problem(submit, cli):
    submit("mine")
    assert cli("new other --from mine --language cuda").code == cli("new other").code == 2
