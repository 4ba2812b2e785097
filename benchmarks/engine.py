"""What the library costs inside an engine: a call in a Python loop, a graph's replay, and an engine's layouts."""

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from statistics import median
from typing import Any

import torch

from arena import kernels
from arena.describe.workspace import Workspace
from arena.execute.inputs import InputSets
from arena.execute.loading import import_file
from arena.execute.timer import WARM_UP_CALLS, EventClock, card, typical

Work = Callable[[], Any]
AT_BATCH_1 = {
    "top_k_sampling": "b1-k50",
    "top_p_sampling": "b1-p90",
    "top_k_top_p_sampling": "b1-k50-p90",
    "gqa_paged_decode": "b1-t546",
}


def arguments_of(name: str, workload: str) -> list[Any]:
    problem = Workspace(".").problem(name)
    sets = InputSets(problem, import_file(problem.reference), problem.workloads[workload], 1, "cuda")
    return list(sets.first.values())


def loop_us(work: Work) -> float:
    times = []
    for _ in range(9):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(500):
            work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - began) / 500 * 1e6)
    return median(times)


def device_us(work: Work) -> float:
    """By the arena's clock."""
    found = card("cuda:0")
    assert found
    clock = EventClock(found)
    for _ in range(200):
        clock.measure(lambda: None, work, lambda _: None)
    return typical(clock.times.returned_us[WARM_UP_CALLS:])


def replay_us(work: Work) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return device_us(graph.replay)


def flashinfer_call(name: str, arguments: list[Any]) -> Work:
    import flashinfer

    if name != "gqa_paged_decode":
        return partial(getattr(flashinfer.sampling, f"{name}_from_probs"), *arguments, deterministic=False)
    q, k, v, indptr, indices, scale = arguments
    scratch = torch.zeros(128 << 20, dtype=torch.uint8, device="cuda")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(scratch, use_tensor_cores=True, backend="fa2")
    shape = q.shape[1], k.shape[2], q.shape[2], 1
    wrapper.plan(indptr, indices, torch.ones_like(indptr[1:]), *shape, q_data_type=q.dtype, sm_scale=scale)
    return partial(wrapper.run, q, (k, v), return_lse=True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "\nproblem: µs in a loop (FlashInfer's), on the card, replayed")
    for name, workload in AT_BATCH_1.items():
        arguments = arguments_of(name, workload)
        ours = partial(getattr(kernels, name), *arguments)
        theirs = f"{loop_us(flashinfer_call(name, arguments)):.1f}" if find_spec("flashinfer") else "-"
        print(f"{name}: {loop_us(ours):.1f} ({theirs}), {device_us(ours):.2f}, {replay_us(ours):.2f}")
    q, k, v, indptr, indices, scale = arguments_of("gqa_paged_decode", "b16-t23079")
    layouts = {
        "plain": (k, v, indptr, indices),
        "a million padded indices": (k, v, indptr, torch.cat([indices, indices.new_zeros(1 << 20)])),
        "K and V in one tensor": (*torch.stack([k, v], 1).unbind(1), indptr, indices),
    }
    for layout, paged in layouts.items():
        print(f"attention, {layout}: {device_us(partial(kernels.gqa_paged_decode, q, *paged, scale)):.2f}")
