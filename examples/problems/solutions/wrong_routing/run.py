from torch import Tensor


def run(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    best = logits.float().topk(k).values
    experts = (logits[:, None] == best[:, :, None]).int().argmax(2)
    return experts.int(), best.softmax(1)
