"""Verification of the drafts of speculative decoding."""
