import torch
from torch import Tensor

from arena.protocol import Predicate


def make_inputs(rng: torch.Generator, *, tokens: int, num_experts: int, coarse: bool = False) -> dict[str, Tensor]:
    logits = torch.randn(tokens, num_experts, generator=rng)
    return {"logits": (logits.round() if coarse else logits).bfloat16()}


def run(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    best, experts = logits.float().topk(k)
    return experts.int(), best.softmax(1)


def expect(logits: Tensor, k: int) -> list[Predicate]:
    def chosen(experts: Tensor) -> Tensor:
        if not ((experts >= 0) & (experts < logits.shape[1])).all():
            raise ValueError("an expert is out of range")
        return logits.double().gather(1, experts.long())

    def distinct(experts: Tensor) -> Tensor:
        return (experts.sort().values.diff() > 0).all(1)

    def best(experts: Tensor) -> Tensor:
        return (chosen(experts).sort(descending=True).values == logits.topk(k).values).all(1)

    def weighted(experts: Tensor, weights: Tensor) -> Tensor:
        return (weights - chosen(experts).softmax(1)).abs() <= 1e-5

    return [
        Predicate(distinct, "must name each expert once"),
        Predicate(best, "must hold the k largest logits"),
        Predicate(weighted, "must be the softmax of the chosen logits"),
    ]
