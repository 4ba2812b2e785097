"""How often the sampler test fails an honest sampler, at false-alarm rates large enough to observe."""

import torch

from arena.checks.sampler import Sample
from arena.checks.support import Support
from arena.outcomes.errors import Fault
from arena.protocol import Law

TRIALS, CALLS, ROWS, TOKENS = 1000, 256, 4, 500
RATES = 1.0, 0.1, 0.01


def fails(law: Law, draws: torch.Tensor, rate: float, seed: int) -> bool:
    try:
        Sample({0: Support(law)}, [0] * CALLS, draws, rate).require_lawful(torch.Generator().manual_seed(seed))
    except Fault:
        return True
    return False


def main() -> None:
    torch.manual_seed(0)
    for name, spread in ("peaked", 4.5), ("flat", 0.1):
        alarms = dict.fromkeys(RATES, 0)
        for trial in range(TRIALS):
            weights = (spread * torch.randn(ROWS, TOKENS, dtype=torch.float64)).softmax(1)
            draws = torch.multinomial(weights, CALLS, replacement=True).T[:, :, None].contiguous()
            for rate in RATES:
                if not fails(Law("samples", weights), draws, rate, trial):
                    break
                alarms[rate] += 1
        print(name, {rate: count / TRIALS for rate, count in alarms.items()})


if __name__ == "__main__":
    main()
