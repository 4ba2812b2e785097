"""`arena.use_sampler`: transformers' `generate` draws its tokens with `kernels.sample_from_logits`."""

from types import MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor

from arena import kernels

Model = TypeVar("Model")

# Settings that act on or after the filters, or that change the loop, each with the value that turns it off.
_OFF = {
    "num_beams": 1,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "top_h": None,
    "watermarking_config": None,
    "output_scores": False,
    "prompt_lookup_num_tokens": None,
    "assistant_early_exit": None,
    "use_mtp": False,
    "dola_layers": None,
}


def use_sampler(model: Model) -> Model:
    """From now on, `model.generate(do_sample=True)` samples through the library. Returns the model."""
    if not hasattr(type(model), "_get_logits_processor"):
        raise TypeError(f"use_sampler needs a transformers model that can generate, not a {type(model).__name__}")
    vars(model).update(generate=MethodType(_generate, model), _get_logits_processor=MethodType(_processors, model))
    return model


class Sampler:
    """A logits processor that leaves one token, so that the greedy loop of `generate` takes it."""

    def __init__(self, temperature: float, min_p: float, top_k: int, top_p: float) -> None:
        self.values = temperature, min_p, min(top_k, (1 << 31) - 1), top_p
        self.settings: list[Tensor] = []

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        rows = len(scores)
        if not self.settings:
            pairs = zip(self.values, (torch.float32, torch.float32, torch.int32, torch.float32), strict=True)
            self.settings = [scores.new_full((rows,), value, dtype=dtype) for value, dtype in pairs]
            self.seeds = torch.randint(1 << 62, (rows,), device="cpu").to(scores.device)
        temperature, min_p, top_k, top_p = self.settings
        positions = torch.full_like(self.seeds, input_ids.shape[1])
        tokens = kernels.sample_from_logits(scores, temperature, min_p, top_k, top_p, self.seeds, positions)
        return torch.zeros_like(scores, dtype=torch.uint8).scatter_(1, tokens[:, None], 1)


def _generate(model: Any, *arguments: Any, **options: Any) -> Any:
    """These replace the loop before any processor is made."""
    loops = [name for name in ("assistant_model", "custom_generate") if options.get(name) is not None]
    _refuse(loops + ["cache_implementation='paged'"] * (options.get("cache_implementation") == "paged"))
    return type(model).generate(model, *arguments, **options)


def _processors(model: Any, generation_config: Any, **options: Any) -> Any:
    config, stock = generation_config, type(model)._get_logits_processor
    if not config.do_sample:
        return stock(model, generation_config=config, **options)
    _refuse([name for name, off in _OFF.items() if getattr(config, name, None) not in (None, off)])
    stock(model, generation_config=config, **options)  # so that transformers checks the values
    config.do_sample = False  # it is this call's own copy
    processors = stock(model, generation_config=config, **options)
    temperature, top_p = (1.0 if value is None else value for value in (config.temperature, config.top_p))
    processors.append(Sampler(temperature, config.min_p or 0.0, config.top_k or 0, top_p))
    return processors


def _refuse(names: list[str]) -> None:
    if names:
        raise ValueError(f"arena's sampler cannot honour {', '.join(names)}")
