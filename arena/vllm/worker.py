"""vLLM's worker. Once the model is loaded, it turns stock's objects into our subclasses where those can serve."""

import operator
import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from vllm.config import get_layers_from_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.layers.attention import Attention
from vllm.v1.worker import gpu_worker

from arena.timing.clocks import instruments_of
from arena.vllm import attention, choices, sampler, verifier

log = init_logger("vllm.arena")  # only names under vllm reach its log

COMPILERS = 8


class Worker(gpu_worker.Worker):
    def load_model(self, **options: Any) -> None:
        wanted = choices.wanted_parts()
        super().load_model(**options)
        capability = torch.cuda.get_device_capability() if torch.version.cuda else None
        barred = choices.why_not_here(capability, self.parallel_config.tensor_parallel_size)
        self.reasons: dict[str, str] = {}  # why each part was left to stock
        replacements = self._replace_sampler, self._replace_verifier, self._replace_attention
        for part, replace in zip(choices.PARTS, replacements, strict=True):
            unwanted = f"{choices.VARIABLE} leaves it out" * (part not in wanted)
            self.reasons |= {part: unwanted or barred} if unwanted or barred else replace()
        self.reasons["LM head"] = choices.LM_HEAD
        log.info("%s", choices.summary(self.reasons))

    def _replace_sampler(self) -> dict[str, str]:
        found = self.model_runner.sampler
        if not (reason := choices.why_not_sampler(found, sampler.stock.Sampler)):
            found.__class__ = sampler.Sampler
            if reason := _why_not_compiled(found.variants(self.model_config.head_dtype)):
                found.__class__ = sampler.stock.Sampler
        return {"sampler": reason}

    def _replace_verifier(self) -> dict[str, str]:
        found, draft_logits = (
            self.model_runner.rejection_sampler,
            getattr(self.model_runner.speculator, "draft_logits", None),
        )
        if not (reason := choices.why_not_verifier(found, verifier.stock.RejectionSampler, draft_logits)):
            found.__class__ = verifier.RejectionSampler
            if reason := _why_not_compiled(found.variants(self.model_config.head_dtype, draft_logits)):
                found.__class__ = verifier.stock.RejectionSampler
        return {"verifier": reason}

    def _replace_attention(self) -> dict[str, str]:
        layers = get_layers_from_vllm_config(self.vllm_config, Attention).values()
        trials: dict[Hashable, dict[tuple[int, int], bool]] = {}
        reasons = Counter[str]()
        for layer in layers:
            impl = layer.impl
            if not (reason := choices.why_not_layer(layer, attention.stock.FlashAttentionImpl)):
                impl.__class__ = attention.AttentionImpl
                impl.adopt(layer, self.model_runner.decode_query_len)
                if impl.shape not in trials:
                    trials[impl.shape] = impl.trials(self.scheduler_config.max_num_seqs)
                impl.slower = {case for case, is_slower in trials[impl.shape].items() if is_slower}
                reason = "FlashAttention is faster" * all(trials[impl.shape].values())
            reasons[reason] += 1
        instruments_of.cache_clear()  # the trials' memory goes to the KV cache
        torch.cuda.empty_cache()
        served, slower = reasons.pop("", 0), sorted({case[0] for own in trials.values() for case in own if own[case]})
        found = {f"decode attention in {served} layers": ""} if served else {}
        if served and slower:
            found[f"attention at batches near {', '.join(map(str, slower))}"] = "FlashAttention is faster"
        if reasons or not served:
            found[f"attention in {reasons.total()} layers"] = ", ".join(reasons) or "the model has none of this kind"
        return found


def _why_not_compiled(variants: Iterable[Callable[[], str]]) -> str:
    """Compiles now, so that no request waits for it. Neighbours are mostly alike, so the threads take them shuffled."""
    plans = list(variants)
    random.Random(0).shuffle(plans)
    with ThreadPoolExecutor(COMPILERS) as pool:
        backends = set(pool.map(operator.call, plans))
    return "" if backends == {"cuda"} else "our CUDA kernel does not compile for it here"
