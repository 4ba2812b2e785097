"""What a `random` input holds, as an expression in `shape`. SOL-ExecBench guesses that from its name."""

import re

from arena.exchange.trace import TensorSpec

_NORMAL = "torch.randn(shape)"
_CAUSAL = "torch.full(shape, torch.finfo(torch.{}).min, dtype=torch.float64).triu(1) if shape[-1] == shape[-2] else {}"
# By "name: description", with the fewest dimensions that each needs. The first that fits counts.
_GUESSES = [
    (r"\w*norm\d*_weight:", 0, "torch.ones(shape)"),
    (r"\w*norm\d*_bias:", 0, "torch.zeros(shape)"),
    (r"(x|text|aspect_ratio|drop|attention)_mask:", 0, "torch.randint(2, shape)"),
    (r"\w*_mask:.*(binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked)", 0, "torch.randint(2, shape)"),
    (r"(cos|cos_cached|rope_cos):", 0, f"{_NORMAL}.clamp(-torch.pi, torch.pi).cos()"),
    (r"(sin|sin_cached|rope_sin):", 0, f"{_NORMAL}.clamp(-torch.pi, torch.pi).sin()"),
    (r"((\w*_)?(rstd|std|var)\d*|variance\d*|\w*_variance):", 0, f"{_NORMAL}.abs() + 0.1"),
    (r"A_cumsum:", 0, "torch.empty(shape).uniform_(-0.1, 0).cumsum(-1)"),
    (r"A_log:", 0, "torch.empty(shape).uniform_(-5, -1)"),
    (r"A:", 0, "torch.empty(shape).uniform_(-1, -0.001)"),
    (r"g:", 0, "torch.empty(shape).uniform_(-5, 0)"),
    (r"(attn|attention|routing)_weights:|\w+:(?=.*softmax)(?=.*output)", 0, f"{_NORMAL}.softmax(-1)"),
    (r"(weight|\w*_(weights?|projs?|weight_matrix))\d*:", 2, f"{_NORMAL} / shape[-1] ** 0.5"),
]


def expression(name: str, spec: TensorSpec, guessing: bool) -> str | None:
    """None where the arena's own default serves."""
    if spec.dtype.startswith("int"):
        limit = 128 if spec.dtype == "int8" else 1024
        return f"torch.randint({-limit}, {limit}, shape)"
    if spec.dtype.startswith("float8"):
        return f"{_NORMAL}.clamp(-2, 2)"
    if not guessing or spec.dtype not in ("float64", "float32", "float16", "bfloat16"):
        return None
    told, dimensions = f"{name}: {' '.join((spec.description or '').lower().split())}", len(spec.shape or ())
    found = next((code for pattern, least, code in _GUESSES if dimensions >= least and re.match(pattern, told)), None)
    causal = re.match(r"(attention|causal)_mask:|\w+:(?=.*attention mask)(?=.*causal)", told) and dimensions >= 2
    return _CAUSAL.format(spec.dtype, found or _NORMAL) if causal else found
