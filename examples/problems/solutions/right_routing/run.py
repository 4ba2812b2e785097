from torch import Tensor


def run(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    ordered, experts = logits.float().sort(stable=True)
    return experts[:, -k:].int(), ordered[:, -k:].softmax(1)
