"""Judging GPU code on a CPU: Triton's interpreter, and a stand-in GPU to compile for."""
