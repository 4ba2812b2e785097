"""The unseeded samplers take their randomness as torch's own operators do."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from test_engine import BACKENDS, captured

from arena import kernels

pytestmark = pytest.mark.gpu


def uniform_rows(rows=4):
    return torch.full((rows, 50000), 2e-5, device="cuda"), torch.zeros(rows, dtype=torch.int32, device="cuda")


@BACKENDS
def test_no_two_replays_or_threads_draw_alike(kind):
    sample, rows = kernels.top_k_sampling.using(kind), uniform_rows()
    draws = []
    for graph, pair in [captured(lambda: (sample(*rows), sample(*rows))) for _ in range(2)]:
        for _ in range(100):
            graph.replay()
            draws += [tokens.clone() for tokens in pair]
    with ThreadPoolExecutor(8) as pool:
        draws += pool.map(lambda _: sample(*rows), range(2000))
    assert len(torch.stack(draws).unique(dim=0)) == len(draws)


@BACKENDS
def test_calls_and_replays_follow_the_seed(kind):
    sample, rows = kernels.top_k_sampling.using(kind), uniform_rows()
    sample(*rows)
    graph, tokens = captured(lambda: sample(*rows))

    def draws(seed):
        torch.manual_seed(seed)
        return [
            (graph.replay(), tokens.tolist(), sample(*rows).tolist(), torch.rand(1, device="cuda").item())
            for _ in range(2)
        ]

    assert draws(1) == draws(1) != draws(2)
    assert len({tuple(tokens) for step in draws(1) for tokens in step[1:3]}) == 4


def test_a_captured_draw_is_one_launch():
    from cuda.bindings import driver

    rows, graph = uniform_rows(), torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        kernels.top_k_sampling(*rows)
    assert driver.cuGraphGetNodes(graph.raw_cuda_graph())[2] == 1


def test_compiled_graphs_of_two_batch_sizes_draw_apart():
    sample = torch.compile(kernels.top_k_sampling, mode="reduce-overhead", dynamic=False)
    draws = [int(sample(*rows)[0]) for rows in map(uniform_rows, (8, 16)) for _ in range(20)]
    assert len(set(draws)) > 36


def test_other_threads_never_meet_the_same_noise_twice():
    rows, interval = uniform_rows(1), sys.getswitchinterval()

    def work(number):
        if number == 0:
            return [kernels.top_k_sampling(*rows) for _ in range(10_000)][:0]
        return [torch.randint(1 << 62, (1,), device="cuda") for _ in range(10_000)]

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            draws = torch.cat([draw for own in pool.map(work, range(4)) for draw in own])
    finally:
        sys.setswitchinterval(interval)
    assert len(draws.unique()) == len(draws)
