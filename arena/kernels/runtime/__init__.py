"""Compiling, launching, scratch memory and random state."""
