"""Checks the forward kernels of Liger-Kernel's `ops` on this machine, each against a PyTorch expression of ours.

Give it the `src` folder of a checkout, and optionally some kernels' names.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import torch
import yaml

import arena
from arena.tensors.inputs import dtype_and_shape
from arena.workspace import files

HELPERS = """import torch
import torch.nn.functional as F

def rms(x): return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
def wide(x): return torch.cat([x, x], -1)
def rope(x, cos, sin): return x * wide(cos) + torch.cat([-x[..., 8:], x[..., :8]], -1) * wide(sin)
def mrope(x): return torch.cat([x[0, ..., :2], x[1, ..., 2:5], x[2, ..., 5:]], -1)
def turn(x, f):
    a, b, cos, sin = x[..., ::2], x[..., 1::2], f[:, None, :, 0], f[:, None, :, 1]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)
def jsd(q, p):
    mean = ((p.exp() + q.exp()) / 2).log()
    return (p.exp() * (p - mean) + q.exp() * (q - mean)).sum() / 2 / len(q)
def sparsemax(x):
    ordered, count = x.sort(descending=True)[0], torch.arange(1, x.shape[-1] + 1, device=x.device)
    return (x - ((ordered.cumsum(-1) - 1) / count).amax(-1, keepdim=True)).clamp_min(0)
def near(n): return (torch.arange(n)[:, None] - torch.arange(n)).abs() <= 3
def moe(x, gate_up, down, ids, weights):
    gate, up = torch.einsum("th,tkih->tki", x, gate_up[ids]).chunk(2, -1)
    return torch.einsum("tki,tkhi,tk->th", F.silu(gate) * up, down[ids], weights)
def sinkhorn(x):
    x = x.softmax(-1) + 1e-6
    x = x / (x.sum(-2, keepdim=True) + 1e-6)
    for _ in range(3):
        x = x / (x.sum(-1, keepdim=True) + 1e-6)
        x = x / (x.sum(-2, keepdim=True) + 1e-6)
    return x
def mhc(x, phi, b):
    mix = rms(x.flatten(1)) @ phi + b
    return mix[:, :4].sigmoid(), 2 * mix[:, 4:8].sigmoid(), sinkhorn(mix[:, 8:].view(-1, 4, 4))
def chosen(logits, ids): return logits.log_softmax(-1).gather(-1, ids[..., None])[..., 0]
def ternary(w): return torch.cat([(w >> shift & 3).int() - 1 for shift in (0, 2, 4, 6)])
"""
X, AB, XW = "x:6,130", "a:6,130 b:6,130", "x:6,130 w:130"
ROPE = "q:2,4,5,16 k:2,2,5,16"

# module.Function: (inputs, the arguments of `apply`, the reference). Integers are 0 to 127, and floats are float32.
KERNELS = {
    "attn_res.LigerAttnResFunction": (
        "v:3,2,5,32 q:32 w:32",
        "v, q, w, 1e-6",
        "((rms(v) * w * q).sum(-1, True).softmax(0) * v).sum(0)",
    ),
    "cross_entropy.LigerCrossEntropyFunction": (f"{X} t:6:int64", "x, t, None", "F.cross_entropy(x, t)"),
    "dyt.LigerDyTFunction": (f"{XW} a:1 b:130", "x, a, w, b", "(a * x).tanh() * w + b"),
    "fused_add_rms_norm.LigerFusedAddRMSNormFunction": (f"{AB} w:130", "a, b, w, 1e-6", "rms(a + b) * w, a + b"),
    "fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction": (
        "x:6,32 w:130,32 t:6:int64",
        "x, w, t",
        "F.cross_entropy(x @ w.T, t)",
    ),
    "fused_linear_jsd.LigerFusedLinearJSDFunction": (
        "x:6,8 w:130,8 y:6,8 v:130,8",
        "x, w, y, v",
        "jsd((x @ w.T).log_softmax(-1), (y @ v.T).log_softmax(-1))",
    ),
    "fused_moe.LigerFusedMoEFunction": (
        "x:6,32 u:4,64,32 d:4,32,32 i:6,1:int64 w:6,2",
        "x, u, d, (torch.cat([i, i + 1], 1) % 4).int(), w",
        "moe(x, u, d, torch.cat([i, i + 1], 1) % 4, w)",
    ),
    "fused_neighborhood_attention.LigerFusedNeighborhoodAttentionFunction": (
        "q:1,2,20,16 k:1,2,20,16 v:1,2,20,16",
        "q, k, v",
        "F.scaled_dot_product_attention(q, k, v, near(20).to(q.device))",
    ),
    "geglu.LigerGELUMulFunction": (AB, "a, b", "F.gelu(a, approximate='tanh') * b"),
    "group_norm.LigerGroupNormFunction": ("x:2,6,40 w:6 b:6", "x, w, b, 6, 3, 1e-5", "F.group_norm(x, 3, w, b)"),
    "grpo_loss.GrpoLossFunction": (
        "x:2,5,130 t:2,4:int64 a:2",
        "x, None, None, t, a, None, 1.0, 0.0, 0.2, 0.2, False, 'grpo', None, False",
        "-a[:, None] * (chosen(x[:, :-1], t) - chosen(x[:, :-1], t)).exp()",
    ),
    "jsd.LigerJSDFunction": (AB, "a.log_softmax(-1), b.log_softmax(-1)", "jsd(a.log_softmax(-1), b.log_softmax(-1))"),
    "kl_div.LigerKLDivLossFunction": (
        AB,
        "a.log_softmax(-1), b.log_softmax(-1), 'batchmean', True",
        "F.kl_div(a.log_softmax(-1), b.log_softmax(-1), reduction='batchmean', log_target=True)",
    ),
    "layer_norm.LigerLayerNormFunction": (f"{XW} b:130", "x, w, b, 1e-5", "F.layer_norm(x, [130], w, b)"),
    "llama4_rope.LigerLlama4RopeFunction": (
        "q:2,5,4,16 k:2,5,2,16 f:5,8,2",
        "q.clone(), k.clone(), torch.view_as_complex(f)",
        "turn(q, f), turn(k, f)",
    ),
    "mhc.LigerMHCCoeffsFunction": (
        "x:6,4,16 p:64,24 b:24",
        "x, p, b, *[x.new_ones(())] * 3, True, 4, 1e-6, 0.0, 1e-6, 2.0",
        "mhc(x, p, b)",
    ),
    "mhc.LigerMHCPreFunction": ("x:6,4,16 h:6,4", "x, h", "(x * h[..., None]).sum(1)"),
    "mhc.LigerMHCPostResFunction": (
        "x:6,4,16 f:6,16 h:6,4 r:6,4,4",
        "x, f, h, r",
        "r @ x + h[..., None] * f[:, None]",
    ),
    "mlp.LigerMLPFunction": (
        "x:1,16,32 g:64,32 u:64,32 d:32,64",
        "x, g, u, d",
        "(F.silu(x @ g.T) * (x @ u.T)) @ d.T",
    ),
    "modulated_rms_norm.LigerModulatedRMSNormFunction": (
        f"{XW} s:130 b:130",
        "x, w, s, b, 1e-6",
        "rms(x) * w * (1 + s) + b",
    ),
    "multi_token_attention.LigerMultiTokenAttentionFunction": (
        "x:1,2,12,12 w:2,2,3,3",
        "x, w, None, 1, 1",
        "F.conv2d(x.masked_fill(torch.ones_like(x).triu(1) > 0, -1e9).softmax(-1), w, padding=1).tril()",
    ),
    "poly_norm.LigerPolyNormFunction": (
        f"{X} w:3 b:1",
        "x, w, b",
        "w[0] * rms(x**3) + w[1] * rms(x**2) + w[2] * rms(x) + b",
    ),
    "qwen2vl_mrope.LigerQwen2VLMRopeFunction": (
        f"{ROPE} c:3,2,5,8 s:3,2,5,8",
        "q.clone(), k.clone(), wide(c), wide(s), [2, 3, 3]",
        "tuple(rope(x, mrope(c)[:, None], mrope(s)[:, None]) for x in (q, k))",
    ),
    "relu_squared.LigerReLUSquaredFunction": (X, "x", "x.relu().square()"),
    "rms_norm.LigerRMSNormFunction": (XW, "x, w, 1e-6", "rms(x) * w"),
    "rope.LigerRopeFunction": (
        f"{ROPE} c:1,5,8 s:1,5,8",
        "q.clone(), k.clone(), wide(c), wide(s)",
        "rope(q, c, s), rope(k, c, s)",
    ),
    "softmax.LigerSoftmaxFunction": (X, "x", "x.softmax(-1)"),
    "sparsemax.LigerSparsemaxFunction": (X, "x, -1", "sparsemax(x)"),
    "swiglu.LigerSiLUMulFunction": (AB, "a, b", "F.silu(a) * b"),
    "swiglu.LigerFusedGateUpSiLUMulFunction": (X, "x", "F.silu(x[:, :65]) * x[:, 65:]"),
    "tvd.LigerTVDLossFunction": (
        AB,
        "a.softmax(-1), b.softmax(-1)",
        "(a.softmax(-1) - b.softmax(-1)).abs().sum() / 12",
    ),
    "vocab_parallel_cross_entropy.LigerVocabParallelCEFunction": (
        "x:3,2,130 t:3,2:int64",
        "x, t, None, -100, 0.0, 'pytorch', 'global'",
        "-chosen(x, t)",
    ),
    "experimental.embedding.LigerEmbeddingFunction": ("w:128,40 t:6:int64", "w, t", "w[t]"),
    "experimental.mm_int8int2.matmul": ("a:16,1024:int8 w:256,32:uint8", "a, w", "a.int() @ ternary(w)"),
}


def write(root: Path, kernel: str) -> tuple[str, str]:
    """Adds a kernel's problem to the workspace. Gives its name, and the solution that calls the kernel."""
    inputs, arguments, expression = KERNELS[kernel]
    module, _, name = kernel.rpartition(".")
    listed = re.findall(r"(\w+):([\d,]+):?(\w*)", inputs)
    samples = {
        own: torch.ones([*map(int, sizes.split(","))], dtype=getattr(torch, dtype or "float32"))
        for own, sizes, dtype in listed
    }
    start = f"{HELPERS}\n\ndef run({', '.join(samples)}):\n    "
    exec(reference := f"{start}return {expression}\n", scope := dict[str, torch.nn.Module]())
    outputs = found if isinstance(found := scope["run"](**samples), tuple) else [found]
    definition = {
        "inputs": {own: dtype_and_shape(sample) for own, sample in samples.items()},
        "outputs": {f"y{n}": dtype_and_shape(output) for n, output in enumerate(outputs)},
        "check": {"small": {}},
        "timed": {"default": {}},
    }
    text = yaml.safe_dump(definition, sort_keys=False)
    files.create(root, {f"definitions/{name}.yaml": text, f"reference/{name}.py": reference})
    call = f"found = {name}{'.apply' * name.endswith('Function')}({arguments})"
    kept = f"return found[:{len(outputs)}] if isinstance(found, tuple) else found"
    return name, f"from liger_kernel.ops.{module} import {name}\n{start}{call}\n    {kept}\n"


def main(source: str, *patterns: str) -> None:
    os.environ["PYTHONPATH"] = source
    sys.path.append(source)
    with tempfile.TemporaryDirectory() as root:
        for kernel in (kernel for kernel in KERNELS if not patterns or any(part in kernel for part in patterns)):
            name, solution = write(Path(root), kernel)
            (result,) = arena.evaluate(name, solution, workloads=["small"], workspace=root, seed=1).results
            print(kernel, result.status, result.reason, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
