"""`arena.vllm.Worker` in the real engine, beside stock. All the engines run at once, each in its own process."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import vllm_engine

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM")]

WORKER = "arena.vllm.Worker"
SETUPS = {
    "plain": {},
    "processed": {"logprobs_mode": "processed_logprobs"},
    "drafts": {"speculative_config": {"num_speculative_tokens": 3, "draft_sample_method": "probabilistic"}},
    "float8": {"kv_cache_dtype": "fp8", "attention_config": {"flash_attn_version": 3}},
    "window-cap-sinks": {"model": "Gemma2", "sinks": True},
}
# Each engine's setup, and its parts. "stock" and "triton" run without our worker, the second with another attention.
ENGINES = [(setup, "stock") for setup in SETUPS] + [("plain", "triton")]
ENGINES += [(setup, "sampler,verifier") for setup in ("plain", "processed", "drafts")]
ENGINES += [(setup, "sampler,verifier,attention") for setup in SETUPS if setup != "processed"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, family, layers in ("Llama", "Llama", 2), ("Gemma2", "Gemma2", 2), ("draft", "Llama", 1):
        vllm_engine.save_model(folder / name, family, layers)
    return folder


@pytest.fixture(scope="module")
def engines(models):
    def run(setup, parts):
        options = json.loads(json.dumps(SETUPS[setup]))
        options["model"], file = str(models / options.get("model", "Llama")), models / f"{setup}-{parts}.json"
        options.get("speculative_config", {}).update(method="draft_model", model=str(models / "draft"))
        options |= {"stock": {}, "triton": {"attention_backend": "TRITON_ATTN"}}.get(parts, {"worker_cls": WORKER})
        command = [sys.executable, Path(__file__).with_name("vllm_engine.py"), json.dumps(options), file]
        environment = os.environ | {"ARENA_VLLM_PARTS": parts}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return done.stdout, json.loads(file.read_text()) if file.exists() else None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        finished = dict(zip(ENGINES, pool.map(lambda engine: run(*engine), ENGINES), strict=True))

    def of(setup, parts):
        log, found = finished[setup, parts]
        assert found, log[-4000:]
        return found | {"log": log}

    return of


@pytest.mark.parametrize("setup", ["plain", "processed", "drafts"])
def test_greedy_and_seeded_requests_get_stocks_tokens_and_logprobs(engines, setup):
    stock, ours = engines(setup, "stock"), engines(setup, "sampler,verifier")
    assert stock["calls"] == {}
    assert ours["calls"].keys() == {"sample_from_logits", *["rejection_sampling"] * (setup == "drafts")}
    assert ours["log"].count("Kernel arena replaced: sampler") == 1
    for batch in stock.keys() - {"calls", "log", "unseeded"}:
        assert ours[batch] == stock[batch], batch


@pytest.mark.parametrize("setup", ["plain", "drafts"])
def test_unseeded_requests_choose_between_two_tokens_as_stocks_do(engines, setup):
    stock, ours = (
        torch.tensor([request["tokens"] for request in engines(setup, parts)["unseeded"]]) - 500
        for parts in ("stock", "sampler,verifier,attention")
    )
    assert set(ours.unique().tolist()) == {0, 1}
    assert len(ours.unique(dim=0)) == len(ours)
    assert abs(ours.float().mean() - stock.float().mean()) < 0.15


def distance(one, other):
    """The mean difference between the log-probabilities of the forced tokens."""
    first, second = (
        torch.tensor([[value for step in own["logprobs"] for value, _ in step.values()] for own in found["forced"]])
        for found in (one, other)
    )
    return float((first - second).abs().mean())


@pytest.mark.parametrize("setup", ["plain", "drafts", "float8", "window-cap-sinks"])
def test_attention_agrees_with_stock_as_its_own_backends_do(engines, setup):
    ours = engines(setup, "sampler,verifier,attention")
    assert ours["calls"]["paged_attention"] > 10
    between_backends = distance(engines("plain", "stock"), engines("plain", "triton"))
    found = distance(engines(setup, "stock"), ours)
    print(f"{setup}: {found:.4f} from stock, and {between_backends:.4f} between its backends")
    if setup == "float8":  # FlashAttention rounds its weights to float8 too, so the yardstick is what that cache costs
        between_backends = distance(engines("plain", "stock"), engines(setup, "stock"))
    assert found < 1.25 * between_backends


def test_the_server_answers_through_our_kernels(models, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in vllm_engine.SMALL.items()]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", models / "Llama", "--worker-cls", WORKER]
    command += [*flags, "--host=127.0.0.1", f"--port={port}", "--served-model-name=small"]

    def ask(path, **body):
        data, headers = json.dumps(body | {"model": "small"}).encode(), {"Content-Type": "application/json"}
        return json.load(
            urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers))
        )

    with (log := tmp_path / "log").open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        request = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 20, "top_p": 0.9, "seed": 1}
        while server.poll() is None:
            with suppress(OSError):
                ask("/tokenize", prompt="a")
                break
            time.sleep(1)
        assert server.poll() is None, log.read_text()[-4000:]
        ask("/v1/chat/completions", **request)  # from here on, the prompt is in the prefix cache
        first, second = (ask("/v1/chat/completions", **request) for _ in range(2))
        assert first["choices"] == second["choices"] and first["usage"]["completion_tokens"] > 0
        completed = ask("/v1/completions", prompt="Hello", max_tokens=5, n=2, logprobs=3, ignore_eos=True)
        assert [len(choice["logprobs"]["tokens"]) for choice in completed["choices"]] == [5, 5]
    finally:
        server.terminate()
        server.wait()
    (line,) = [line for line in log.read_text().splitlines() if "Kernel arena" in line]
    print(line)
    assert "replaced: sampler" in line
