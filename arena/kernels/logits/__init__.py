"""A whole engine sampler, from logits to tokens and log-probabilities."""
