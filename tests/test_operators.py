"""What `@operator` gives every function of the library: a choice of backend, subclasses, and no hangs."""

import subprocess
import sys
import warnings
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor
from workloads import ONE_OF_EACH, inputs_of

from arena import kernels
from arena.kernels import backends
from arena.kernels.launch import CompileError
from arena.tensors.inputs import call


def answer_of(problem, inputs):
    torch.manual_seed(1)
    found = call(problem, getattr(kernels, problem.name), inputs)
    return found.sort().values if problem.name == "top_k_per_row_decode" else found


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_subclass_is_read_in_any_place(name, device):
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    class Marked(torch.Tensor):
        pass

    def wrapped(tensor):
        wrapper = AsyncCollectiveTensor(tensor)
        wrapper.completed = True
        return wrapper

    problem, inputs = inputs_of(name, device=device)
    expected = answer_of(problem, inputs)
    for argument in [argument for argument, value in inputs.items() if torch.is_tensor(value)]:
        for subclass in wrapped(inputs[argument]), inputs[argument].as_subclass(Marked):
            found = answer_of(problem, inputs | {argument: subclass})
            torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=False)


def test_one_backend_alone_refuses_a_subclass():
    probs, top_k = torch.ones(2, 4) / 4, torch.ones(2, dtype=torch.int32)
    with pytest.raises(TypeError, match="top_k must be a plain tensor"):
        kernels.top_k_sampling.using("torch")(probs, TwoTensor(top_k, top_k))
    with pytest.raises(ValueError, match="one of cuda, triton, torch"):
        kernels.top_k_sampling.using("rocm")
    assert kernels.top_k_sampling.backend_for(probs, top_k=top_k) == "torch"


@pytest.mark.parametrize("error", [CompileError("no such instruction"), NotImplementedError("no"), RuntimeError("701")])
def test_a_backend_that_fails_gives_way_once_with_one_warning(monkeypatch, error):
    def declaration(x: torch.Tensor) -> torch.Tensor:
        return x

    def failing(call):
        attempts.append(1)
        raise error

    attempts, declaration.__module__ = [], "made_up"
    for name, execute in ("cuda", failing), ("triton", lambda call: "served"):
        monkeypatch.setitem(sys.modules, f"made_up.{name}_backend", module := ModuleType(name))
        module.execute = execute
    monkeypatch.setattr(backends, "current_gpu", lambda device: "a GPU")
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: -1, raising=False)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    chooser, of_size = backends.Chooser(declaration, backends.BACKENDS), backends.call_type_of(declaration)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert [chooser.run(of_size(torch.ones(size))) for size in (1, 1, 1, 2, 2)] == ["served"] * 5
    assert (len(attempts), len(warned)) == (2, 1)
    assert f"slower triton backend (cuda: {error})" in str(warned[0].message)


@pytest.mark.parametrize(
    ("where", "backend"),
    [("cpu", "torch"), *(pytest.param("cuda", name, marks=pytest.mark.gpu) for name in ("cuda", "triton"))],
)
def test_no_values_make_a_backend_hang(where, backend):
    command = [sys.executable, Path(__file__).with_name("hostile.py"), where, backend]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stdout[-100:] + done.stderr[-2000:]


def test_the_fused_sampler_is_greedy_at_temperature_zero(device):
    for workload in "hot", "many-rows":
        problem, inputs = inputs_of("fused_mm_sampling", workload, device)
        logits = inputs["hidden_states"].float() @ inputs["weights"].float().T
        for backend in ("cuda", "triton", "torch") if device == "cuda" else ("torch",):
            cold = inputs | {"temperature": torch.zeros((), device=device)}
            tokens = call(problem, kernels.fused_mm_sampling.using(backend), cold)
            torch.testing.assert_close(logits.gather(1, tokens), logits.amax(1, keepdim=True).expand(tokens.shape))


def test_attention_writes_into_the_callers_buffer(device):
    _, inputs = inputs_of("paged_attention", "sinks", device)
    expected = kernels.paged_attention(**inputs)
    compiled = torch.compile(kernels.paged_attention, fullgraph=True, backend="aot_eager")
    for run in kernels.paged_attention, compiled:
        for out in torch.zeros_like(expected), torch.cat([expected, expected], 3).zero_()[..., 1::2]:
            assert run(**inputs, out=out).data_ptr() == out.data_ptr()
            assert torch.equal(out, expected)


def _sample_in_pairs(rank, file):
    torch.distributed.init_process_group("gloo", f"file://{file}", rank=rank, world_size=3)
    pair = torch.distributed.new_group([1, 2])
    if rank:
        weights, states = torch.eye(4).bfloat16()[2 * rank - 2 : 2 * rank], torch.tensor([[0, 1, 5, 2]]).bfloat16()
        arguments, tp = (weights, states, 1, torch.ones(()), 0, True), SimpleNamespace(rank=rank - 1, size=2)
        with pytest.raises(ValueError, match=r"tp\.group"):
            kernels.fused_mm_sampling(*arguments, tp)
        tp.group = pair
        compiled = torch.compile(kernels.fused_mm_sampling, fullgraph=True, backend="aot_eager")
        assert kernels.fused_mm_sampling(*arguments, tp).item() == compiled(*arguments, tp).item() == 2


def test_shards_exchange_within_their_own_group(tmp_path):
    torch.multiprocessing.spawn(_sample_in_pairs, (tmp_path / "meeting",), 3)
