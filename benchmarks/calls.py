"""What the library costs inside an engine: a call in a Python loop, a graph's replay, and an engine's layouts."""

from functools import partial
from typing import Any

import torch
from common import Work, call_of, inputs_of, loop_us, problem_of, rivals_of

from arena import kernels
from arena.adapters.tuning import latency_us
from arena.tensors.inputs import call

AT_BATCH_1 = {
    "sample_from_logits": "b1-v128256-k50-p90",
    "top_k_sampling": "b1-k50",
    "top_p_sampling": "b1-p90",
    "top_k_top_p_sampling": "b1-k50-p90",
    "gqa_paged_decode": "b1-t546",
    "paged_attention": "b1-l2048-h32-kv8-ps64",
}
device_us = partial(latency_us, calls=200)


def captured(work: Work) -> Work:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph.replay


def calls() -> None:
    print("problem: µs in a loop, on the GPU, replayed; the rivals in a loop")
    for name, workload in AT_BATCH_1.items():
        problem, inputs = problem_of(name), inputs_of(name, workload)
        ours = partial(getattr(kernels, name), *inputs.values())
        theirs = {author: round(loop_us(call_of(problem, s, inputs), 100), 1) for author, s in rivals_of(name).items()}
        print(f"{name}: {loop_us(ours):.1f}, {device_us(ours):.2f}, {device_us(captured(ours)):.2f}; {theirs}")


def page_lists() -> None:
    q, k, v, indptr, indices, scale = inputs_of("gqa_paged_decode", "b16-t23079").values()
    layouts = {
        "plain": (k, v, indptr, indices),
        "a million padded indices": (k, v, indptr, torch.cat([indices, indices.new_zeros(1 << 20)])),
        "K and V in one tensor": (*torch.stack([k, v], 1).unbind(1), indptr, indices),
    }
    for layout, paged in layouts.items():
        arguments: list[Any] = [q, *paged, scale]
        print(f"gqa_paged_decode, {layout}: {device_us(partial(kernels.gqa_paged_decode, *arguments)):.2f}")


def block_tables() -> None:
    """One graph, captured with short requests and a table for 131,072 tokens, against plain calls."""
    problem, inputs = problem_of("paged_attention"), inputs_of("paged_attention", "b8-l4096-h32-kv8-ps64")
    table, lengths = inputs["block_table"], inputs["seq_lens"]
    kept = {"block_table": torch.nn.functional.pad(table, (0, 2048 - table.shape[1])), "seq_lens": lengths * 0 + 1}
    replay = captured(partial(call, problem, kernels.paged_attention, inputs | kept))
    one_long = lengths.where(lengths == lengths.max(), 50)
    for name, now in {"ragged": lengths, "a sixteenth": lengths // 16, "one long": one_long}.items():
        kept["seq_lens"].copy_(now)
        tight = {"seq_lens": now, "block_table": table[:, : int(now.max()) // 64 + 1]}
        plain = partial(call, problem, kernels.paged_attention, inputs | tight)
        print(f"paged_attention, {name}: {device_us(plain):.2f} called, {device_us(replay):.2f} replayed and padded")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    calls()
    page_lists()
    block_tables()
