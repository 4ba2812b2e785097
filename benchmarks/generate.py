"""transformers' `generate` on a GPU, in tokens a second: stock, and with `arena.use_sampler`."""

import copy
import time
from statistics import median
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import arena

# The shape of Llama 3.2 1B, with random weights.
SHAPE = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
SETTINGS = {"do_sample": True, "temperature": 0.7, "top_k": 50, "top_p": 0.9}
VOCAB_SIZE, TOKENS = 128256, 32


def tokens_a_second(model: Any, prompts: torch.Tensor) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=TOKENS, **SETTINGS)
    torch.cuda.synchronize()
    return len(prompts) * TOKENS / (time.perf_counter() - began)


@torch.no_grad()
def main() -> None:
    with torch.device("cuda"):
        stock = LlamaForCausalLM(LlamaConfig(vocab_size=VOCAB_SIZE, eos_token_id=None, **SHAPE)).bfloat16().eval()
    models = stock, arena.use_sampler(copy.deepcopy(stock))
    print(torch.cuda.get_device_name(), "\nbatch: tokens a second (stock, ours)")
    for batch_size in 1, 64, 256:
        prompts = torch.randint(VOCAB_SIZE, (batch_size, 8), device="cuda")
        in_turns = [[tokens_a_second(model, prompts) for model in models] for _ in range(4)][1:]
        print(f"{batch_size}:", *(f"{median(own):.0f}" for own in zip(*in_turns, strict=True)), flush=True)


if __name__ == "__main__":
    main()
