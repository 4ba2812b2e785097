"""Tokens a second in a real vLLM engine: stock, with our kernels, and with a sampler that costs nothing.

    python benchmarks/serving.py MODEL [--speculative]

One engine serves all four ways in turns, with two sets of CUDA graphs. The weights are random. It keeps its
figures in results/serving.csv, which `arena report` plots.
"""

import argparse
import gc
import json
import os
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

import pandas
import torch
from vllm import LLM, SamplingParams
from vllm.v1.worker.gpu.cudagraph_utils import CudaGraphManager

from arena.vllm import attention, sampler, verifier

FILE = Path(__file__).parent.parent / "results" / "serving.csv"
SHARED = {"head_dim": 128, "num_key_value_heads": 8, "max_position_embeddings": 16384, "dtype": "bfloat16"}
MODELS = {
    "qwen3-0.6b": ("Qwen3", {"vocab_size": 151936, "hidden_size": 1024, "intermediate_size": 3072}, 28, 16),
    "llama-8b": ("Llama", {"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336}, 32, 32),
}
SHAPES = (1, 1000), (32, 1000), (256, 1000), (1, 8000), (32, 8000)  # 256 contexts of 8,000 would take over 230 GB
FILTERS = {"temperature": 0.7, "top_k": 50, "top_p": 0.9}
REQUESTS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "top-p": {"top_p": 0.95},
    "top-k, top-p": FILTERS,
    "seeded": FILTERS,
}
DRAFTS, SETTLING, TIMED, PROFILED, LOGIT_SPREAD = 3, 4, 12, 4, 3.0


class FreeSampler(sampler.stock.Sampler):
    def sample(self, logits: Any, slots: Any, *batch: Any, **options: Any) -> Any:
        return slots, logits


def folder_of(model: str, layers: int | None = None) -> str:
    family, sizes, own_layers, heads = MODELS[model]
    config = {"architectures": [f"{family}ForCausalLM"], "model_type": family.lower(), "tie_word_embeddings": False}
    config |= SHARED | sizes | {"num_hidden_layers": layers or own_layers, "num_attention_heads": heads}
    folder = Path(tempfile.gettempdir(), f"kernel-arena-{model}-{layers}")  # vLLM's compile cache goes by this path
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@torch.no_grad()
def randomise(net: Any) -> None:
    """The layers change a token's embedding only a little, so that a draft with the same head is often right."""
    for name, weight in net.named_parameters():
        is_output = name.endswith(("o_proj.weight", "down_proj.weight"))
        spread = LOGIT_SPREAD / weight.shape[-1] ** 0.5 if "lm_head" in name else 1 if "embed" in name else 0.02
        rng = torch.Generator("cuda").manual_seed(sum(name.encode()))
        weight.fill_(1) if weight.dim() == 1 else weight.normal_(0, spread / (50 if is_output else 1), generator=rng)


class Engine:
    def __init__(self, model: str, speculative: bool) -> None:
        draft = {"method": "draft_model", "model": folder_of(model, layers=1), "num_speculative_tokens": DRAFTS}
        sizes = sorted(
            {batch * tokens for batch, _ in SHAPES for tokens in (1, *[DRAFTS + 1, DRAFTS + 2] * speculative)}
        )
        self.core = LLM(
            folder_of(model),
            worker_cls="arena.vllm.Worker",
            load_format="dummy",
            skip_tokenizer_init=True,
            max_model_len=8448,
            max_num_seqs=256,
            kv_cache_memory_bytes=48 << 30,
            gpu_memory_utilization=0.1,
            kernel_config={"enable_jit_warmup": False},  # it takes a minute, and the settling steps do as much
            compilation_config={"cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": sizes},
            speculative_config=draft | {"draft_sample_method": "probabilistic"} if speculative else None,
        ).llm_engine
        worker = self.core.model_executor.driver_worker
        self.runner = worker.model_runner
        for net in filter(None, (worker.get_model(), worker.get_draft_model())):
            randomise(net)
        gc.unfreeze()
        self.layers = [found for found in gc.get_objects() if type(found) is attention.AttentionImpl]
        self.managers = [found for found in gc.get_objects() if CudaGraphManager in type(found).__mro__]
        gc.freeze()
        self.graphs = {True: [manager.graphs for manager in self.managers], False: [{} for _ in self.managers]}
        self.use("stock")
        with torch.inference_mode():
            self.runner.capture_model()

    def use(self, way: str) -> None:
        """The way "sampler" has our sampler and verifier, and "ours" has our attention too."""
        ours = way in ("sampler", "ours")
        stock_sampler = FreeSampler if way == "free" else sampler.stock.Sampler
        self.runner.sampler.__class__ = sampler.Sampler if ours else stock_sampler
        if self.runner.rejection_sampler:
            self.runner.rejection_sampler.__class__ = (verifier if ours else verifier.stock).RejectionSampler
        for layer in self.layers:
            layer.__class__ = attention.AttentionImpl if way == "ours" else attention.stock.FlashAttentionImpl
        for manager, graphs in zip(self.managers, self.graphs[way == "ours"], strict=True):
            manager.graphs = graphs

    def decoding(self, batch: int, context: int, requests: str) -> Iterator[None]:
        """Yields once all requests decode. The prompts repeat, so that the prefix cache spares later prefills."""
        rng, names, started = torch.Generator().manual_seed(context), [], set[str]()
        for number in range(batch):
            prompt = {"prompt_token_ids": torch.randint(100_000, (context - 40,), generator=rng).tolist()}
            settings = REQUESTS[requests] | {"seed": number if requests == "seeded" else None}
            params = SamplingParams(**settings, max_tokens=8448 - context, ignore_eos=True)
            names.append(self.core.add_request(str(number), prompt, params))
        while len(started) < batch:
            started |= {output.request_id for output in self.core.engine_core.get_output().outputs}
        yield
        self.core.abort_request(names, internal=True)
        self.steps(3)

    def steps(self, count: int) -> list[tuple[float, int]]:
        """The seconds and the new tokens of each."""
        found = []
        for _ in range(count):
            began, outputs = time.perf_counter(), self.core.engine_core.get_output().outputs
            found.append((time.perf_counter() - began, sum(len(output.new_token_ids) for output in outputs)))
        return found

    def attention_us(self) -> float:
        """In one step on the GPU. A kernel that overlaps the one before it counts from that one's end."""
        torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self.steps(PROFILED)
            torch.cuda.synchronize()
        total = busy_until = 0.0
        launches = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        for event in sorted(launches, key=lambda event: event.time_range.start):
            start, end = event.time_range.start, event.time_range.end
            total += max(end - max(start, busy_until), 0) * ("flash::" in event.name or event.name == "decode")
            busy_until = max(busy_until, end)
        return total / PROFILED


def measure(engine: Engine, speculative: bool) -> Iterator[dict[str, Any]]:
    """The ways take turns, there and back again, so that each meets the same contexts on average."""
    ways = ["stock", "sampler", "ours", *["free"] * (not speculative)]
    kinds = [kind for kind in REQUESTS if not (speculative and kind == "top-p")]
    for (batch, context), requests in product(SHAPES, kinds):
        for _ in engine.decoding(batch, context, requests):
            steps: dict[str, list[tuple[float, int]]] = {way: [] for way in ways}
            for way in [*ways, *reversed(ways)] * (2 if batch == 1 and not speculative else 1):
                engine.use(way)
                steps[way] += engine.steps(SETTLING + TIMED // (1 + speculative))[SETTLING:]
        every = [tokens for own in steps.values() for _, tokens in own]
        tokens_a_step = sum(every) / len(every)  # all ways accept drafts by the same law
        speeds = {way: round(tokens_a_step / median(seconds for seconds, _ in own), 1) for way, own in steps.items()}
        yield {
            "batch": batch,
            "context": context,
            "requests": requests,
            "tokens_a_step": round(tokens_a_step, 2),
        } | speeds


def profile(engine: Engine) -> Iterator[dict[str, Any]]:
    """Only after all timing: once the profiler has run, every launch costs the host more."""
    for batch, context in SHAPES:
        for _ in engine.decoding(batch, context, "greedy"):
            times = {"stock": 0.0, "ours": 0.0}
            for way in "stock", "ours", "ours", "stock":
                engine.use(way)
                engine.steps(2)
                times[way] += engine.attention_us() / 2
        yield {"batch": batch, "context": context} | {f"attention_us_{way}": round(us) for way, us in times.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--speculative", action="store_true")
    options = parser.parse_args()
    engine = Engine(options.model, options.speculative)
    table = pandas.DataFrame(measure(engine, options.speculative))
    print(table.to_string(), flush=True)
    table = table.merge(pandas.DataFrame(profile(engine)))
    table = pandas.DataFrame([vars(options) | {"gpu": torch.cuda.get_device_name()}]).merge(table, how="cross")
    print(table.drop_duplicates(["batch", "context"]).filter(regex="batch|context|attention").to_string())
    earlier = pandas.read_csv(FILE) if FILE.exists() else None
    key = ["model", "speculative", "gpu", "batch", "context", "requests"]
    pandas.concat([earlier, table]).drop_duplicates(key, keep="last").to_csv(FILE, index=False)
