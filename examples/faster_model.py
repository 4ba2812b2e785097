"""From a transformers model to a faster one: capture two modules, enter a Triton kernel for each, and apply them.

    arena profile examples/faster_model.py -- --only-generate
    python examples/faster_model.py

It needs a GPU. The model has the shape of a 1B Llama and random weights, unless you name a checkpoint.
"""

import argparse
import tempfile
import time
from statistics import median

import torch
import transformers
import triton
import triton.language as tl

import arena

NEW_TOKENS = 64


@triton.jit
def rms_norm_kernel(x, weight, y, WIDTH: tl.constexpr, BLOCK: tl.constexpr, EPSILON: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.program_id(0) * WIDTH + columns
    values = tl.load(x + row, columns < WIDTH, 0).to(tl.float32)
    # It rounds where the module does, so that the tokens stay the same.
    normed = (values * tl.rsqrt(tl.sum(values * values) / WIDTH + EPSILON)).to(y.dtype.element_ty)
    tl.store(
        y + row, normed.to(tl.float32) * tl.load(weight + columns, columns < WIDTH).to(tl.float32), columns < WIDTH
    )


@triton.jit
def gate_kernel(gate, up, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(gate + at, at < size).to(tl.float32)
    activated = tl.div_rn(values, 1 + tl.exp(-values)).to(gate.dtype.element_ty)
    tl.store(gate + at, activated.to(tl.float32) * tl.load(up + at, at < size).to(tl.float32), at < size)


@triton.jit
def gate_up_kernel(x, gate_weight, up_weight, y, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """For one token: both products and the gate, in one pass over the weights."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    gate, up = tl.zeros([ROWS, BLOCK], tl.float32), tl.zeros([ROWS, BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values, at = tl.load(x + columns).to(tl.float32)[None], rows[:, None] * WIDTH + columns[None]
        gate += values * tl.load(gate_weight + at).to(tl.float32)
        up += values * tl.load(up_weight + at).to(tl.float32)
    dtype = y.dtype.element_ty
    gated, raised = tl.sum(gate, 1).to(dtype).to(tl.float32), tl.sum(up, 1).to(dtype).to(tl.float32)
    tl.store(y + rows, tl.div_rn(gated, 1 + tl.exp(-gated)).to(dtype).to(tl.float32) * raised)


def fused_mlp(x, gate_weight, up_weight, down_weight):
    inner, width = gate_weight.shape
    if x.numel() == width and inner % 4 == width % 512 == 0:
        gated = x.new_empty(*x.shape[:-1], inner)
        gate_up_kernel[(inner // 4,)](x, gate_weight, up_weight, gated, width, 4, 512)
    else:
        gated, up = torch.nn.functional.linear(x, gate_weight), torch.nn.functional.linear(x, up_weight)
        gate_kernel[(triton.cdiv(up.numel(), 1024),)](gated, up, up.numel(), 1024)
    return torch.nn.functional.linear(gated, down_weight)


def norm_with(epsilon):
    def fused_norm(x, weight):
        y, width = torch.empty_like(x), len(weight)
        rms_norm_kernel[(x.numel() // width,)](x, weight, y, width, 1 << (width - 1).bit_length(), epsilon)
        return y

    return fused_norm


def load_model(checkpoint):
    if checkpoint:
        return transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32).cuda().eval()
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
    torch.manual_seed(0)
    with torch.device("cuda"):
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).eval()


def generate(model, length=24):
    prompt = torch.arange(1000, 1000 + length, device="cuda")[None]
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    return model.generate(prompt, do_sample=False, pad_token_id=0, **lengths)[0, length:].tolist()


def timed(model):
    began = time.perf_counter()
    tokens = generate(model)
    return tokens, NEW_TOKENS / (time.perf_counter() - began)


def main(model, workspace):
    layer, where = model.model.layers[0], {"workspace": workspace}
    norm = arena.capture(model, type(layer.input_layernorm), problem="norm", **where)
    with norm, arena.capture(model, type(layer.mlp), problem="mlp", **where):
        generate(model)
    for problem, entry in {"norm": norm_with(model.config.rms_norm_eps), "mlp": fused_mlp}.items():
        for result in arena.run(problem, solutions=[entry], **where):
            print(problem, result.workload, result.status, result.reason or result.latency_us or "")

    before, after = [], []
    for _ in range(4):  # in turns, since a host's speed drifts
        before.append(timed(model))
        with arena.apply(model, "norm", **where), arena.apply(model, "mlp", **where):
            generate(model)  # loads the kernels
            after.append(timed(model))
    print("The same greedy tokens:", all(tokens == before[0][0] for tokens, _ in before + after))
    for name, runs in ("before", before), ("after", after):
        print(f"Tokens a second {name}: {median(speed for _, speed in runs[1:]):.1f} on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", help="of a model with Llama's layers")
    parser.add_argument("--only-generate", action="store_true", help="for `arena profile`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = load_model(options.checkpoint)
        generate(model) if options.only_generate else main(model, folder)
