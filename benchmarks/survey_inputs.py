"""The survey's inputs, as arguments of each reference's `make_inputs`."""

from typing import Any

Values = dict[str, Any]
NEAR_FLAT: Values = {"rows": "near-flat"}
MODEL: Values = {"rows": "model"}


def _sampler(batch_size: int, k: Any, p: Any, **more: Any) -> Values:
    return {"batch_size": batch_size, "k": k, "p": p, **more}


SAMPLERS = [
    *(_sampler(b, k, p) for b, k, p in [(2, 1, 0.5), (4, 20, 0.8), (16, 200, 0.95), (32, 1024, 0.99), (128, 5, 0.3)]),
    *(_sampler(b, k, p) for b, k, p in [(1, 1000, 0.99), (24, 4000, 0.9), (100, 300, 0.7), (512, 40, 0.95)]),
    *(
        _sampler(b, 40, 0.95, vocab_size=v)
        for b, v in [(1, 32000), (48, 32000), (16, 50257), (4, 262144), (96, 262144)]
    ),
    *(_sampler(b, 50, 0.9, t=t) for b, t in [(1, 2), (32, 2), (8, 1.5), (128, 3), (32, 0.3)]),
    *(_sampler(b, k, p, rows="flat") for b, k, p in [(1, 50, 0.9), (16, 513, 0.3), (8, 3000, 0.6)]),
    *(_sampler(b, k, p, **NEAR_FLAT) for b, k, p in [(64, 513, 0.01), (4, 20, 0.5)]),
    *(_sampler(b, 50, 0.9, rows=rows) for b, rows in [(16, "masked"), (8, "sparse"), (32, "periodic"), (8, "sorted")]),
    *(_sampler(b, k, 0.8, rows=rows) for b, k, rows in [(16, 50, "coarse"), (4, 300, "coarse"), (8, 50, "constant")]),
    *(_sampler(b, k, p, **MODEL) for b, k, p in [(1, 50, 0.9), (8, 20, 0.8), (64, 200, 0.95)]),
]

# Top-k must list many tokens of each row, and more rows wait for the GPU.
LONG_LISTS = [
    *(_sampler(b, k, p, rows="flat") for b, k, p in [(40, 700, 0.5), (128, 513, 0.9), (200, 1000, 0.9)]),
    *(_sampler(b, k, 0.9, rows="coarse") for b, k in [(128, 50), (64, 1000)]),
]

# Top-p needs the mass that top-k keeps, and the cut lies among thousands of ties.
TIED_CUTS = [_sampler(b, k, 0.9, rows="coarse") for b, k in [(8, 4000), (32, 20000)]]

FROM_LOGITS = [
    *SAMPLERS,
    *(_sampler(b, 0, p, **more) for b, p, more in [(1, 0.9, {}), (32, 0.9, {"t": 2}), (8, 0.95, MODEL), (16, 0.1, {})]),
    *(_sampler(b, 0, p, rows=rows) for b, p, rows in [(4, 0.9, "flat"), (64, 0.01, "near-flat"), (8, 0.5, "constant")]),
    *(_sampler(b, 0, 1, t=t) for b, t in [(1, 1), (16, 0.6), (1, 0), (256, 0)]),
    *(_sampler(b, 0, 1, least_p=0.05) for b in (2, 64)),
    _sampler(16, 50, 0.9, masked=True),
    _sampler(4, 0, 0.9, n=20, dtype="float32"),
    *(_sampler(b, k, p, dtype="float16") for b, k, p in [(1, 50, 0.9), (32, 0, 0.95)]),
    *(_sampler(b, [50, 0, 20], [0.9, 0.95, 1], t=[0.7, 1, 0, 1], num_slots=256) for b in (1, 16, 128)),
]


def _indices(rows: int, columns: int, k: int, values: str = "normal", **more: Any) -> Values:
    return {"num_rows": rows, "num_columns": columns, "top_k": k, "values": values, **more}


INDICES = [
    *(_indices(*sizes) for sizes in [(1, 4096, 2048), (1, 2048, 64), (2, 16384, 2048), (1, 65536, 64), (8, 12000, 1)]),
    *(_indices(*sizes) for sizes in [(2, 1 << 20, 2048), (1, 262144, 2048), (4, 131072, 512), (32, 32768, 2048)]),
    *(_indices(*sizes) for sizes in [(128, 8192, 2048), (128, 65536, 512), (512, 16384, 1024), (1024, 4096, 512)]),
    *(_indices(*sizes) for sizes in [(16, 131072, 8192), (4, 65536, 4096), (40, 163840, 2048)]),
    *(_indices(1, 129280, 1024, kind) for kind in ("sparse", "masked", "ascending", "constant", "uniform")),
    *(_indices(4, 65536, 2048, kind) for kind in ("striped", "periodic", "clustered", "bfloat16", "descending")),
    *(_indices(64, 32768, 1024, kind) for kind in ("sparse", "narrow", "log-softmax")),
    _indices(16, 131072, 2048, lengths=[1.0, 0.1, 0.5, 0.01], next_n=2),
    _indices(8, 163840, 2048, lengths=[5000, 9000]),
    *(_indices(rows, 0, k, "model") for rows, k in [(1, 2048), (32, 512)]),
]


def _listed(batch_size: int, tokens: int, **more: Any) -> Values:
    return {"batch_size": batch_size, "num_kv_indices": tokens, "num_pages": tokens + 16, **more}


ONE_LONG: Values = {"shares": [200] + [1] * 63}
EVEN: Values = {"shares": [1]}
PAGE_LISTS = [
    *(_listed(1, tokens) for tokens in (7, 100, 2000, 8192, 131072)),
    *(_listed(*sizes) for sizes in [(2, 3000), (4, 16000), (8, 4000), (8, 100000), (32, 2000), (32, 40000)]),
    *(_listed(*sizes) for sizes in [(128, 8000), (128, 100000), (512, 30000), (512, 200000)]),
    *(_listed(b, b * length, **EVEN) for b, length in [(4, 512), (16, 2048), (33, 1024), (34, 1024), (64, 256)]),
    *(_listed(*sizes, **ONE_LONG) for sizes in [(16, 20000), (64, 60000)]),
    *(_listed(b, tokens, num_kv_heads=8) for b, tokens in [(1, 4000), (16, 20000), (64, 64000)]),
    *(_listed(16, 23000, pages=pages) for pages in ("in-order", "repeated")),
    *(_listed(8, 12000, values=values) for values in ("spikes", "wide-scores")),
    _listed(16, 30000, num_qo_heads=8, num_kv_heads=1),
]


def _paged(
    batch_size: int, length: int, heads: int = 32, kv_heads: int = 8, page_size: int = 64, **more: Any
) -> Values:
    pages = batch_size * (length // page_size + 2)
    widest = pages if more.get("shares") == ONE_LONG["shares"] else 2 * length // page_size + 2
    sizes = {"batch_size": batch_size, "mean_length": length, "num_qo_heads": heads, "num_kv_heads": kv_heads}
    return sizes | {"page_size": page_size, "num_pages": pages, "max_pages": widest, **more}


BLOCK_TABLES = [
    *(_paged(*sizes) for sizes in [(1, 100), (1, 16384), (4, 512), (16, 1024), (64, 256), (64, 1024), (256, 300)]),
    *(_paged(b, length, **EVEN) for b, length in [(8, 2048), (16, 2048), (17, 2048), (32, 512)]),
    *(_paged(b, 1000, **ONE_LONG) for b in (16, 64)),
    *(_paged(16, 2048, *heads) for heads in [(28, 4), (24, 8), (16, 1), (8, 8)]),
    *(_paged(24, 1500, page_size=size) for size in (16, 128)),
    *(_paged(b, length, num_new=new) for b, length, new in [(1, 8192, 4), (32, 1024, 2), (8, 4096, 8)]),
    _paged(16, 2048, 32, 4, num_new=8),
    *(_paged(b, length, float8=True) for b, length in [(1, 8192), (64, 1024)]),
    _paged(8, 4096, num_new=4, float8=True),
    *(_paged(b, 4096, windowed=True, window=window) for b, window in [(4, 128), (64, 512)]),
    _paged(16, 1024, with_sinks=True),
    _paged(16, 2048, layout="separate"),
    _paged(8, 2048, values="wide-scores"),
    *(_paged(b, length, dtype="float16") for b, length in [(1, 8192), (32, 1024)]),
    *(_paged(b, length, soft_cap=50.0) for b, length in [(1, 8192), (32, 1024)]),
    *(_paged(b, 2048, new_tokens=new) for b, new in [(8, [1, 4, 2, 4]), (48, [1, 1, 1, 8])]),
    *(_paged(b, length, head_dim=width) for width in (64, 80, 96, 256) for b, length in [(1, 8192), (32, 1024)]),
]


def _fused(vocab_size: int, hidden_size: int, batch_size: int, **more: Any) -> Values:
    return {"vocab_size": vocab_size, "hidden_size": hidden_size, "batch_size": batch_size, **more}


FUSED = [
    *(_fused(128256, 4096, b) for b in (2, 8, 32, 65, 100, 128, 129, 200, 257, 300, 512)),
    *(_fused(32000, 4096, b) for b in (1, 48, 192, 384)),
    *(_fused(49152, 576, b) for b in (1, 64, 256)),
    *(_fused(v, d, b) for v, d, b in [(50257, 768, 16), (151936, 896, 128), (262144, 2560, 4), (201088, 2880, 96)]),
    *(_fused(128256, 2048, 32, logits=kind) for kind in ("repeated", "periodic", "near-flat", "negative")),
    *(_fused(128256, 2048, 64, t=t) for t in (0.3, 2)),
    _fused(128256, 2048, 16, num_samples=4),
    _fused(128256, 2048, 16, greedy_sampling=True),
]


def _drafts(requests: int, steps: int, **more: Any) -> Values:
    return {"num_requests": requests, "num_speculative_steps": steps, **more}


VERIFICATION = [
    *(_drafts(*sizes) for sizes in [(1, 1), (1, 7), (2, 3), (4, 5), (8, 2), (32, 5), (128, 1), (100, 4)]),
    *(_drafts(r, k, noise=0.05) for r, k in [(1, 7), (4, 7), (16, 5), (64, 3)]),
    *(_drafts(r, 3, noise=2) for r in (2, 32)),
    *(_drafts(r, 3, vocab_size=v) for r, v in [(8, 32000), (128, 32000), (4, 262144)]),
    *(_drafts(r, k, t=0, onehot=True, noise=0.05) for r, k in [(1, 4), (8, 7)]),
    *(_drafts(r, 4, t=t) for r, t in [(8, 0.3), (16, 2)]),
    *(_drafts(8, 3, rows=rows) for rows in ("flat", "masked", "periodic", "coarse")),
    _drafts(8, 3, top_k=50),
    _drafts(16, 3, dtype="bfloat16"),
    *(_drafts(r, 5, use_block_verification=True) for r in (1, 8)),
    *(_drafts(r, 3, onehot=True, **MODEL) for r in (2, 32)),
]


def _without(key: str, inputs: list[Values]) -> list[Values]:
    return [{name: value for name, value in values.items() if name != key} for values in inputs]


INPUTS = {
    "sample_from_logits": FROM_LOGITS,
    "paged_attention": BLOCK_TABLES,
    "top_k_sampling": _without("p", SAMPLERS + LONG_LISTS),
    "top_p_sampling": _without("k", SAMPLERS),
    "top_k_top_p_sampling": SAMPLERS + LONG_LISTS + TIED_CUTS,
    "top_k_per_row_decode": INDICES,
    "gqa_paged_decode": PAGE_LISTS,
    "fused_mm_sampling": FUSED,
    "rejection_sampling": VERIFICATION,
}
