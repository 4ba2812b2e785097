"""Saves logits of a real model for the survey and the comparison with vLLM. Needs transformers, and no GPU."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

FILE = Path(__file__).with_name("model-rows.safetensors")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "The lighthouse keeper opened the door and saw that the storm had taken the boat, so he",
    "def fibonacci(n):\n    if n < 2:\n        return n\n    return fibonacci(n - 1) +",
    "Water boils at 100 degrees Celsius, and the capital of Australia is Canberra, not",
    "Dear Anna, I have been meaning to write for weeks. Yesterday, of all things, my",
]


def load() -> torch.Tensor:
    """64 rows of 49,152 logits in bfloat16, on the GPU."""
    if not FILE.exists():
        save()
    return load_file(FILE, "cuda")["logits"]


@torch.no_grad()
def save() -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
    rows = [model(**tokenizer(text, return_tensors="pt")).logits[0, -16:] for text in TEXTS]
    save_file({"logits": torch.cat(rows).bfloat16()}, FILE)


if __name__ == "__main__":
    save()
