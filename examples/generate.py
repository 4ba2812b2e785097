"""Generates text with transformers, sampled by the library. Needs `pip install 'kernel-arena[transformers]'`."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import arena

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(prompt: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device)
    arena.use_sampler(model)
    inputs = tokenizer(prompt, return_tensors="pt").to(device)
    settings = {"do_sample": True, "temperature": 0.7, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.1}
    tokens = model.generate(**inputs, **settings, max_new_tokens=40, num_return_sequences=3)
    for text in tokenizer.batch_decode(tokens, skip_special_tokens=True):
        print(repr(text))


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "The lighthouse keeper opened the door and")
