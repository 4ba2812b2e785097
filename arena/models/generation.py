"""`arena.use_sampler`: transformers' `generate` draws from its own law, with `kernels.sample_from_logits`."""

from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from arena import kernels

Model = TypeVar("Model")

# Stock's filters, last first, each with the setting that it holds.
_WARPERS = {
    "MinPLogitsWarper": "min_p",
    "TopPLogitsWarper": "top_p",
    "TopKLogitsWarper": "top_k",
    "TemperatureLogitsWarper": "temperature",
}
_OTHER_LOOPS = "assistant_model", "custom_generate"
_plain_caller: ContextVar[Any] = ContextVar("plain_caller", default=None)  # the model, while its own `generate` runs


def use_sampler(model: Model) -> Model:
    """From now on, `model.generate(do_sample=True)` samples through the library where it can. Returns the model."""
    if not hasattr(type(model), "_get_logits_processor"):
        raise TypeError(f"use_sampler needs a transformers model that can generate, not a {type(model).__name__}")
    for name, function in ("generate", _generate), ("_get_logits_processor", _processors):
        method = vars(model)[name] = partial(function, model)  # unlike a bound method, it survives pickling
        vars(method).update(__self__=model)
    return model


class Sampler:
    """A logits processor that leaves one token, so that the greedy loop of `generate` takes it."""

    def __init__(self, temperature: float = 1.0, top_k: int = 0, top_p: float = 1.0, min_p: float = 0.0) -> None:
        self.temperature, self.top_k, self.top_p, self.min_p = temperature, top_k, top_p, min_p
        self.seeds: Tensor | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        (rows, vocab_size), largest = scores.shape, scores.amax(1)
        torch._assert_async(largest.isfinite().all(), "a row of logits has NaN, +inf, or nothing above -inf")
        if self.seeds is None:
            self.seeds = torch.randint(1 << 62, (rows,), device=scores.device)
            values = scores.new_tensor([self.temperature, self.min_p, self.top_p, 0, 1], dtype=torch.float32)
            self.settings = values[:, None].repeat(1, rows).unbind()
            self.lengths = torch.full_like(self.seeds, vocab_size, dtype=torch.int32)
        temperature, min_p, top_p, no_min_p, no_top_p = self.settings
        # Among equal logits stock's nucleus keeps the higher ids, and the library's the lower.
        logits = scores.float().flip(1) if self.top_p < 1 else scores.float()
        top_k, noise = self._with_ties(logits), (self.seeds, torch.full_like(self.seeds, input_ids.shape[1]))

        def draw(min_p: Tensor, top_p: Tensor) -> Any:
            return kernels.sample_from_logits(logits, temperature, min_p, top_k, top_p, *noise)

        if self.top_p < 1 and self.min_p > 0:
            # Stock applies min-p last. Each filter keeps the first few ranks, so the stricter one decides.
            in_nucleus = draw(no_min_p, top_p)
            passes = (logits.gather(1, in_nucleus[:, None])[:, 0] - largest) / temperature >= min_p.log()
            tokens = in_nucleus.where(passes, draw(min_p, no_top_p))
        else:
            tokens = draw(min_p, top_p)
        tokens = vocab_size - 1 - tokens if self.top_p < 1 else tokens
        return torch.zeros_like(scores, dtype=torch.uint8).scatter_(1, tokens[:, None], 1)

    def _with_ties(self, logits: Tensor) -> Tensor:
        """Stock keeps every token that equals the k-th."""
        if not 0 < self.top_k < logits.shape[1]:
            return self.lengths
        best = logits.gather(1, kernels.top_k_per_row_decode(logits, self.lengths, 1, self.top_k).long())
        return (logits >= best.amin(1, keepdim=True)).sum(1, dtype=torch.int32)


def _generate(model: Any, *arguments: Any, **options: Any) -> Any:
    from transformers import GenerationMixin

    own_loop = all(getattr(type(model), name) is getattr(GenerationMixin, name) for name in ("generate", "_sample"))
    plain = own_loop and len(arguments) < 7 and all(options.get(name) is None for name in _OTHER_LOOPS)
    token = _plain_caller.set(model if plain else None)
    try:
        return type(model).generate(model, *arguments, **options)
    finally:
        _plain_caller.reset(token)


def _processors(model: Any, generation_config: Any, **options: Any) -> Any:
    """Only `generate` passes `model_kwargs`, and a config that is its own copy."""
    config = generation_config
    stock = type(model)._get_logits_processor(model, generation_config=config, **options)
    sampling = _plain_caller.get() is model and "model_kwargs" in options and config.get_generation_mode() == "sample"
    if not sampling or config.output_scores or config.watermarking_config:
        return stock
    kept, settings = list(stock), {}
    for kind, name in _WARPERS.items():
        if kept and _is_plain(kept[-1], kind):
            settings[name] = getattr(kept.pop(), name)
    if any(type(processor).__name__.endswith("Warper") for processor in kept):
        return stock
    config.do_sample = False
    return type(stock)([*kept, Sampler(**settings)])


def _is_plain(processor: Any, kind: str) -> bool:
    stock = type(processor).__name__ == kind and type(processor).__module__.startswith("transformers.")
    masks = getattr(processor, "filter_value", -torch.inf) == -torch.inf
    return stock and masks and getattr(processor, "min_tokens_to_keep", 1) == 1
