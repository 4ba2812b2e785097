"""A large output is checked a piece at a time, each from a call of its own, so that nothing holds it twice."""

import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

PIECE_BYTES = 128 << 20
FEWEST_VALUES = 1 << 20  # a smaller output beside a large one stays whole


class Piece(NamedTuple):
    """Every `of`-th row, from this one on. Rows that are too few for that are cut up in the same way."""

    number: int = 0
    of: int = 1

    def cut(self, tensor: "Tensor") -> "Tensor":
        if self._is_whole(tensor.shape):
            return tensor
        width = self._width(tensor.shape)
        return tensor.reshape((-1, width) if width > 1 else (-1,))[self.number :: self.of]

    def shape(self, whole: tuple[int, ...]) -> tuple[int, ...]:
        if self._is_whole(whole):
            return whole
        width = self._width(whole)
        rows = len(range(self.number, math.prod(whole) // width, self.of))
        return (rows, width) if width > 1 else (rows,)

    def place(self, index: int, shape: tuple[int, ...]) -> int:
        """The flat index in the whole, of one in the piece."""
        if self._is_whole(shape):
            return index
        row, column = divmod(index, width := self._width(shape))
        return (row * self.of + self.number) * width + column

    def _is_whole(self, shape: tuple[int, ...]) -> bool:
        return self.of == 1 or math.prod(shape) <= FEWEST_VALUES

    def _width(self, shape: tuple[int, ...]) -> int:
        return shape[-1] if math.prod(shape[:-1]) >= self.of else 1


WHOLE = Piece()
