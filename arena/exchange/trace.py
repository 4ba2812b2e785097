"""The records of a FlashInfer Trace set, with what SOL-ExecBench adds to them."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

from msgspec import Struct

DTYPES = ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int64", "int32", "int16", "int8", "bool")
SAMPLERS = ("top_k_top_p_sampling", "top_k_sampling", "top_p_sampling")  # the laws that the format knows

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


class Axis(Struct, omit_defaults=True):
    type: str | None = None
    value: int | None = None
    expression: str | None = None


class TensorSpec(Struct, omit_defaults=True):
    shape: list[str] | None
    dtype: str
    description: str | None = None


class Definition(Struct, kw_only=True, omit_defaults=True):
    name: str
    op_type: str | None = None
    description: str | None = None
    axes: dict[str, Axis]
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    constraints: list[str] | None = None
    reference: str
    custom_inputs_entrypoint: str | None = None


class Source(Struct, omit_defaults=True):
    type: str
    value: bool | int | float | None = None
    path: str | None = None
    tensor_key: str | None = None


class Tolerance(Struct):
    max_atol: float = 0.01
    max_rtol: float = 0.01
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None


class Workload(Struct):
    uuid: str
    axes: dict[str, int] = {}
    inputs: dict[str, Source] = {}
    tolerance: Tolerance | None = None


class Trace(Struct):
    definition: str
    workload: Workload
    solution: str | None = None
    evaluation: dict[str, Any] | None = None


class SourceFile(Struct):
    path: str
    content: str | None = None


class Build(Struct, kw_only=True, omit_defaults=True):
    language: str | None = None
    languages: list[str] = []
    target_hardware: list[str] = []
    entry_point: str
    destination_passing_style: bool = True
    compile_options: dict[str, list[str]] | None = None


class Solution(Struct, kw_only=True):
    name: str
    definition: str
    author: str = ""
    description: str | None = None
    spec: Build
    sources: list[SourceFile]


def safe_name(name: str) -> str:
    """Fit to name a file, a folder or part of a module."""
    return re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:100] or "unnamed"


def refuse_lfs_pointer(file: Path, name: str) -> None:
    with file.open("rb") as opened:
        if opened.read(100).startswith(b"version https://git-lfs"):
            raise ValueError(f"{name} is a Git LFS pointer; `git lfs pull` fetches the data")


def evaluate(expression: str, axes: Mapping[str, int]) -> int:
    """Arithmetic on axes. It runs no code."""

    def value(node: ast.expr) -> Fraction:
        if isinstance(node, ast.Name) and node.id in axes:
            return Fraction(axes[node.id])
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            return Fraction(str(node.value))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -value(node.operand)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            left, right = value(node.left), value(node.right)
            if not (isinstance(node.op, ast.Pow) and abs(right) > 64):
                result = Fraction(_OPERATORS[type(node.op)](left, right))
                if max(abs(result.numerator), result.denominator) < 1 << 63:
                    return result
        raise ValueError

    try:
        if (result := value(ast.parse(expression.strip(), mode="eval").body)).denominator == 1:
            return int(result)
    except (ValueError, SyntaxError, ArithmeticError, TypeError, RecursionError):
        pass
    raise ValueError(f"{expression!r} is not arithmetic on axes that gives a whole number")
