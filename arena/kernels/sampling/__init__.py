"""Top-k and top-p sampling from probabilities."""
