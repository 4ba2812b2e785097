"""Projection onto the vocabulary, fused with sampling."""
