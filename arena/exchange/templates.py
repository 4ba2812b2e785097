"""The code that an import writes. It uses no part of the arena, so it keeps working in any release."""

# Follows the definition of `_entry`.
RETURNING = """
_OUTPUTS = {outputs}


def run(*inputs):
    returned = _entry(*inputs)
    if isinstance(returned, dict):
        returned = [returned[name] for name in _OUTPUTS]
    elif not isinstance(returned, (tuple, list)):
        returned = [returned]
    return [
        torch.tensor(value, dtype=dtype, device=inputs[{tensor}].device) if isinstance(value, (int, float)) else value
        for value, dtype in zip(returned, _OUTPUTS.values(), strict=True)
    ]
"""

FILLING = """

def run(*inputs):
    device = inputs[{tensor}].device
    outputs = [{outputs}]
    _entry(*inputs, *outputs)
    return outputs
"""

SOLUTION = '''"""Calls the imported code under source/."""

import importlib

import torch
{search}
_entry = getattr(importlib.import_module({module!r}, __package__), {function!r})
'''

SEARCH_SOURCE = """
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).with_name("source")))  # its files may import each other by name
"""

SEEDED = """

@contextlib.contextmanager
def seeded(seed, device):
    with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
        torch.manual_seed(seed)
        yield
"""

CUSTOM_INPUTS = (
    """import contextlib

import torch

from .{source} import run
from .{source} import {function} as generate
"""
    + SEEDED
    + """

def make_inputs(rng, *, custom=False, **values):
    if not custom:
        return {{}}
    with seeded(int(torch.randint(1 << 62, (), generator=rng)), rng.device):
        return generate(values, rng.device)
"""
)

MODEL = (
    '''"""A KernelBench model, whose parameters and buffers are inputs."""

import contextlib
import functools

import torch

from .{source} import Model, get_init_inputs, get_inputs

ARGUMENTS = {arguments!r}
STATE = {state!r}
'''
    + SEEDED
    + """

@functools.cache
def model(device):
    with seeded(0, device):
        built = Model(*get_init_inputs()).to(device)
    for module in built.modules():
        if "Dropout" in type(module).__name__:
            module.eval()  # a random output could not be checked
    return built


def run(*inputs):
    device = next(value.device for value in inputs if isinstance(value, torch.Tensor))
    state = dict(zip(STATE.values(), inputs[len(ARGUMENTS) :]))
    state.update({{name: state[name].clone() for name, _ in model(device).named_buffers()}})  # it may update these
    return torch.func.functional_call(model(device), state, inputs[: len(ARGUMENTS)])


def make_inputs(rng):
    with seeded(int(torch.randint(1 << 62, (), generator=rng)), rng.device):
        built = Model(*get_init_inputs())
        state = dict(built.named_parameters()) | dict(built.named_buffers())
        values = dict(zip(ARGUMENTS, get_inputs())) | {{name: state[key] for name, key in STATE.items()}}
    return {{name: v.detach().to(rng.device) if isinstance(v, torch.Tensor) else v for name, v in values.items()}}
"""
)
