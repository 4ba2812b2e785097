"""All that a reference imports: its claims about the outputs, and the cost of a call."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

__all__ = ["Cost", "Law", "Match", "Predicate"]

# The name of an output, or a function that takes the outputs it needs by name and puts them in
# canonical form. It raises ValueError to reject them.
View = str | Callable[..., Tensor]


@dataclass(frozen=True)
class Match:
    """The view equals `expected`, to within `atol + rtol * |expected|`.

    With neither tolerance given, both follow the view's dtype, and the error as a whole is bounded too.
    Integers then match exactly.
    """

    view: View
    expected: Tensor
    _: KW_ONLY
    atol: float | Tensor | None = None
    rtol: float | None = None


@dataclass(frozen=True)
class Law:
    """The view, of shape [rows] or [rows, samples], holds independent draws in proportion to `weights` [rows, cells].

    A solution may choose among the cells marked in `tied` [rows, cells]. Together they then weigh
    one of the alternatives in `tied_weights` [rows, alternatives], and none exceeds its own weight.
    """

    view: View
    weights: Tensor
    _: KW_ONLY
    tied: Tensor | None = None
    tied_weights: Tensor | None = None


@dataclass(frozen=True)
class Predicate:
    """The view is true everywhere. It suits a problem with several right answers.

    `requirement` ends the message of a failure: "tokens[3] must be a largest logit".
    """

    view: Callable[..., Tensor | bool]
    requirement: str = "must be true"


@dataclass(frozen=True)
class Cost:
    """The least memory traffic and matrix arithmetic that a call needs.

    The arithmetic is in `dtype`: by default the wider of the two inputs that have the most values.
    """

    bytes: float
    flops: float = 0
    dtype: torch.dtype | None = None
