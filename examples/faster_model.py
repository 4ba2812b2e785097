"""From a transformers model to a faster one: capture two modules, enter a Triton kernel for each, and apply them.

    arena profile examples/faster_model.py -- --only-generate
    python examples/faster_model.py

It needs a GPU. The model has the shape of a 1B Llama and random weights, unless you name a checkpoint.
"""

import argparse
import copy
import tempfile
import time
from statistics import median

import torch
import transformers
import triton
import triton.language as tl

import arena

PROMPT, NEW_TOKENS = list(range(1000, 1024)), 64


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


def generate(model):
    """Returns the greedy tokens, and how many came in a second. The host's launches set this pace."""
    prompt, began = torch.tensor([PROMPT], device="cuda"), time.perf_counter()
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    tokens = model.generate(prompt, do_sample=False, pad_token_id=0, **lengths)[0, len(PROMPT) :].tolist()
    return tokens, NEW_TOKENS / (time.perf_counter() - began)


@torch.no_grad()
def replay(model):
    """The same with each step replayed from a CUDA graph, as in an engine. The GPU sets this pace."""
    cache = transformers.StaticCache(model.config, len(PROMPT) + 1 + NEW_TOKENS)

    def next_token(tokens):
        return model(tokens, past_key_values=cache).logits[:, -1:].argmax(2)

    token = next_token(next_token(torch.tensor([PROMPT], device="cuda")))  # a plain step first, which may compile
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        token.copy_(next_token(token))
    steps, began = [], time.perf_counter()
    for _ in range(NEW_TOKENS):
        graph.replay()
        steps.append(token.clone())
    tokens = torch.cat(steps).flatten().tolist()
    return tokens, NEW_TOKENS / (time.perf_counter() - began)


def enter_kernels(model, workspace):
    layer = model.model.layers[0]
    norm = arena.capture(model, type(layer.input_layernorm), problem="norm", workspace=workspace)
    with norm, arena.capture(model, type(layer.mlp), problem="mlp", workspace=workspace):
        generate(model)
    for problem, entry in {"norm": norm_with(model.config.rms_norm_eps), "mlp": fused_mlp}.items():
        for result in arena.run(problem, solutions=[entry], workspace=workspace):
            print(problem, result.workload, result.status, result.reason or result.latency_us or "")


def compare(model, faster, decode):
    turns = [(decode(model), decode(faster)) for _ in range(6)]  # in turns, since a host's speed drifts
    same = all(before == after for (before, _), (after, _) in turns)
    before, after = (median(speed for _, speed in runs) for runs in zip(*turns[1:], strict=True))
    print(f"{decode.__name__}: {before:.1f} tokens a second before, {after:.1f} after. The same tokens: {same}")


def main(model, workspace):
    enter_kernels(model, workspace)
    faster = copy.deepcopy(model)
    for problem in "norm", "mlp":
        print(f"{problem} replaces {len(arena.apply(faster, problem, workspace=workspace).modules)} modules")
    print(torch.cuda.get_device_name())
    compare(model, faster, generate)
    compare(model, faster, replay)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", help="of a model with Llama's layers")
    parser.add_argument("--only-generate", action="store_true", help="for `arena profile`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = load_model(options.checkpoint)
        generate(model) if options.only_generate else main(model, folder)
