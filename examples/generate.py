"""Generates text with the best sampler for this machine, and records real rows as workloads of all three samplers.

Needs `pip install transformers`. The recordings go to workloads/ in the current folder.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import arena

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTINUATIONS, TOKENS, RECORD_EVERY = 8, 40, 10
SAMPLERS = "top_k_sampling", "top_p_sampling", "top_k_top_p_sampling"


@torch.no_grad()
def main(prompt: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device)
    sample = arena.load("top_k_top_p_sampling")
    by_k, by_p, by_both = (arena.record(name, arena.load(name), max_bytes=8 << 20) for name in SAMPLERS)
    top_k = torch.full((CONTINUATIONS,), 50, dtype=torch.int32, device=device)
    top_p = torch.full((CONTINUATIONS,), 0.9, device=device)

    tokens = tokenizer([prompt] * CONTINUATIONS, return_tensors="pt").input_ids.to(device)
    for step in range(1, TOKENS + 1):
        probs = model(tokens, use_cache=False, logits_to_keep=1).logits[:, -1].softmax(1)
        if step % RECORD_EVERY == 0:
            by_k(probs, top_k)
            by_p(probs, top_p)
            by_both(probs, top_k, top_p)
        tokens = torch.cat([tokens, sample(probs, top_k, top_p)[:, None]], 1)
    for text in tokenizer.batch_decode(tokens, skip_special_tokens=True):
        print(repr(text))


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "The lighthouse keeper opened the door and")
