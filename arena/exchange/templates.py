"""The code that an import writes. It uses no part of the arena, so it keeps working in any release."""

# Follows the definition of `_entry`, which returns its outputs or fills them.
RUN = """

def run(*inputs):
    device = next((value.device for value in inputs if torch.is_tensor(value)), torch.get_default_device())
    dtypes = {dtypes}
{body}
"""
RETURNING = """\
    returned = _entry(*inputs)
    if isinstance(returned, dict):
        returned = [returned[name] for name in dtypes]
    listed = zip(returned if isinstance(returned, (tuple, list)) else [returned], dtypes.values(), strict=True)
    return [torch.tensor(x, dtype=dtype, device=device) if isinstance(x, (int, float)) else x for x, dtype in listed]"""
FILLING = """\
    outputs = [torch.{allocate}(shape, dtype=dtype, device=device) for shape, dtype in zip({shapes}, dtypes.values())]
    _entry(*inputs, *outputs)
    return outputs"""

PYTHON = '''"""Calls the imported code under source/."""

import importlib
import pathlib
import sys

import torch

sys.path.append(str(pathlib.Path(__file__).with_name("source")))  # its files may import each other by name
_entry = getattr(importlib.import_module({module!r}, __package__), {function!r})
'''

EXTENSION = '''"""Builds the imported code under source/ as a torch extension."""

import hashlib
import os
import pathlib
import sys

import torch
from torch.utils import cpp_extension

SOURCE, CUTLASS = pathlib.Path(__file__).with_name("source"), os.environ.get("CUTLASS_DIR", "/usr/local/cutlass")
if {needs_nvcc} and not os.path.exists(f"{{cpp_extension.CUDA_HOME}}/bin/nvcc"):
    raise NotImplementedError("it needs nvcc, and a build of torch for CUDA")
os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)  # where pip puts ninja
_name = "solution_" + hashlib.sha256(bytes(SOURCE)).hexdigest()[:16]
_includes = [str(SOURCE), f"{{CUTLASS}}/include", f"{{CUTLASS}}/tools/util/include"]
_sources = [str(SOURCE / name) for name in {sources!r}]
_built = cpp_extension.load(_name, _sources, extra_include_paths=_includes, **{flags!r})
_entry = getattr(_built, {function!r})
'''

SEEDED = """

@contextlib.contextmanager
def seeded(seed, device):
    with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
        torch.manual_seed(seed)
        yield
"""

INPUTS = """import contextlib

import torch

from .{source} import {imported}
{seeded}

def make_inputs(rng, *, custom=False, **values):
    with seeded(rng.initial_seed(), rng.device):
        made = {{}}
{steps}        return made
"""
CUSTOM = """\
        if custom:
            made = {generate}(values, rng.device)
            return {{key: x.to(rng.device) if torch.is_tensor(x) else x for key, x in made.items() if key in {names}}}
"""

MODEL = '''"""A KernelBench model. Its state is among the inputs, and a solution may be a `ModelNew`."""

import contextlib
import functools

import torch

from .{source} import Model, get_init_inputs, get_inputs

ARGUMENTS = {arguments!r}
STATE = {state!r}
CHANGED = {changed!r}  # arguments and plain attributes that a call changes
{seeded}

@functools.cache
def built(kind, device):
    """From KernelBench's own seed. Also returns a number that tells how many values were drawn."""
    with seeded(42, device):
        model, position = kind(*get_init_inputs()).to(device), torch.rand(4).tolist()
    for module in model.modules():  # a random output could not be checked
        if "Dropout" in type(module).__name__:
            module.eval()
        elif isinstance(module, (torch.nn.RNNBase, torch.nn.MultiheadAttention)):
            module.dropout = 0.0
    return model, position


def owner(model, key):
    *path, name = key.split(".")
    return functools.reduce(lambda module, part: getattr(module, part, None), path, model), name


def device_of(inputs):
    return next((value.device for value in inputs if torch.is_tensor(value)), torch.get_default_device())


def run(*inputs):
    model, state = built(Model, device_of(inputs))[0], dict(zip(STATE.values(), inputs[len(ARGUMENTS) :]))
    weights = dict(model.named_parameters())
    state = {{key: value if key in weights else value.clone() for key, value in state.items()}}
    arguments = [value.clone() if name in CHANGED else value for name, value in zip(ARGUMENTS, inputs)]
    return torch.func.functional_call(model, state, tuple(arguments))


def make_inputs(rng):
    model = built(Model, rng.device)[0]
    with seeded(rng.initial_seed(), rng.device):
        made = dict(zip(ARGUMENTS, get_inputs())) | {{name: getattr(*owner(model, key)) for name, key in STATE.items()}}
    return {{name: value.detach().to(rng.device) if torch.is_tensor(value) else value for name, value in made.items()}}


def adapt(solution):
    @functools.cache
    def prepared(device):
        """One that was built as Model is has the same weights already, and may have repacked them."""
        (theirs, position), (ours, own_position) = built(solution.ModelNew, device), built(Model, device)
        if position != own_position or list(theirs.state_dict()) != list(ours.state_dict()):
            for key in STATE.values():
                given, held = getattr(*owner(ours, key)), getattr(*owner(theirs, key), None)
                if torch.is_tensor(held) and held.shape == given.shape:
                    held.data.copy_(given)
        return theirs

    def call(*inputs):
        model, named = prepared(device_of(inputs)), dict(zip([*ARGUMENTS, *STATE], inputs))
        for name in CHANGED:
            named[name] = named[name].clone()
            if name in STATE and hasattr(*owner(model, STATE[name])):
                setattr(*owner(model, STATE[name]), named[name])
        return model(*(named[name] for name in ARGUMENTS))

    return call if hasattr(solution, "ModelNew") else None
'''
