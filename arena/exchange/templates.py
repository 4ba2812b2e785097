"""The code that an import writes. Of the arena it uses only `arena.protocol`, so it keeps working in any release."""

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

import functools

import torch

from .{helpers} import Weights, on_device, seeded
from .{source} import Model, get_init_inputs, get_inputs

ARGUMENTS = {arguments!r}
STATE = {state!r}
CHANGED = {changed!r}  # arguments and plain attributes that a call changes
DTYPE = {dtype}  # of every float, or None for the source's own


def finished(model):
    for module in model.modules():  # a random output could not be checked
        if "Dropout" in type(module).__name__:
            module.eval()
        elif isinstance(module, (torch.nn.RNNBase, torch.nn.MultiheadAttention)):
            module.dropout = 0.0
    return model.to(DTYPE) if DTYPE else model


@functools.cache
def weights_on(device):
    weights = Weights(lambda: Model(*get_init_inputs()), device)
    finished(weights.model)
    return weights


def owner(model, key):
    *path, name = key.split(".")
    return functools.reduce(lambda module, part: getattr(module, part, None), path, model), name


def device_of(inputs):
    return next((value.device for value in inputs if torch.is_tensor(value)), torch.get_default_device())


def run(*inputs):
    model, state = weights_on(device_of(inputs)).model, dict(zip(STATE.values(), inputs[len(ARGUMENTS) :]))
    weights = dict(model.named_parameters())
    state = {{key: value if key in weights else value.clone() for key, value in state.items()}}
    arguments = [value.clone() if name in CHANGED else value for name, value in zip(ARGUMENTS, inputs)]
    with on_device(device_of(inputs)):
        return torch.func.functional_call(model, state, tuple(arguments))


def placed(value, device, dtype=None):
    if not torch.is_tensor(value):
        return value
    return value.detach().to(device, dtype if dtype and value.is_floating_point() else value.dtype)


def make_inputs(rng):
    model = weights_on(rng.device).model
    with rng.device, seeded(rng.initial_seed(), rng.device):
        made = {{name: placed(value, rng.device, DTYPE) for name, value in zip(ARGUMENTS, get_inputs())}}
    return made | {{name: placed(getattr(*owner(model, key)), rng.device) for name, key in STATE.items()}}


def adapt(solution):
    @functools.cache
    def prepared(device):
        ours, theirs = weights_on(device).model, weights_on(device).build(lambda: solution.ModelNew(*get_init_inputs()))
        for key in set(STATE.values()) - ours.state_dict().keys():
            given, held = getattr(*owner(ours, key)), vars(owner(theirs, key)[0] or ours).get(key.rpartition(".")[2])
            if torch.is_tensor(held) and held.shape == given.shape:  # a plain attribute
                held.data.copy_(given)
        return finished(theirs)

    def call(*inputs):
        model, named = prepared(device_of(inputs)), dict(zip([*ARGUMENTS, *STATE], inputs))
        for name in CHANGED:
            named[name] = named[name].clone()
            if name in STATE and hasattr(*owner(model, STATE[name])):
                setattr(*owner(model, STATE[name]), named[name])
        return model(*(named[name] for name in ARGUMENTS))

    return call if hasattr(solution, "ModelNew") else None
'''

TASK = '''"""A task of gpu-mode's reference-kernels. Its own check decides, and a solution may be a `custom_kernel`."""

import importlib
import sys

import torch
from torch.utils._pytree import tree_leaves, tree_map

from arena.protocol import Predicate

from .{helpers} import on_device, seeded

INPUTS = {inputs!r}
OUTPUTS = {outputs!r}  # with their dtypes
# For each case: the arguments of generate_input, and the nesting of its data and of its result. "@x" is the tensor x.
CASES = {cases}
MODULES = {{}}  # the task's files import each other by these names, and so may a solution

_displaced = {{name: sys.modules.pop(name) for name in {modules!r} if name in sys.modules}}
try:
    for _name in {modules!r}:
        MODULES[_name] = sys.modules[_name] = importlib.import_module(f".{source}_{{_name}}", __package__)
finally:
    for _name in MODULES:
        del sys.modules[_name]
    sys.modules.update(_displaced)


def is_name(leaf):
    return isinstance(leaf, str) and leaf.startswith("@")


def nested(tree, tensors):
    return tree_map(lambda leaf: tensors[leaf[1:]] if is_name(leaf) else leaf, tree)


def named(tree, values):
    return {{leaf[1:]: value for leaf, value in zip(tree_leaves(tree), tree_leaves(values)) if is_name(leaf)}}


def make_inputs(rng, *, case, **_):
    arguments, data, _ = CASES[case]
    seed = {{"seed": rng.initial_seed() % (1 << 31)}} if "seed" in arguments else {{}}
    with torch.device("cpu"), seeded(rng.initial_seed(), rng.device):
        made = MODULES["reference"].generate_input(**arguments | seed)
    return {{name: tensor.detach().to(rng.device) for name, tensor in named(data, made).items()}}


def calling(function):
    def call(*positional, **keywords):
        given = dict(zip(INPUTS, positional)) | keywords
        _, data, result = CASES[given["case"]]
        found = named(result, function(nested(data, given)))
        return [found[name].to(getattr(torch, dtype)) for name, dtype in OUTPUTS.items() if name in found]

    return call


def run(*positional, **keywords):
    with on_device(positional[1].device):
        return calling(MODULES["reference"].ref_kernel)(*positional, **keywords)


def expect(*positional, **keywords):
    given = dict(zip(INPUTS, positional)) | keywords
    _, data, result = CASES[given["case"]]

    def accepted({parameters}):
        outputs = dict(locals())
        copies = {{name: value.clone() if name in {changed!r} else value for name, value in given.items()}}
        with on_device(positional[1].device):
            verdict = MODULES["reference"].check_implementation(nested(data, copies), nested(result, outputs))
        is_right, complaint = verdict if isinstance(verdict, tuple) else (not verdict, verdict)
        if not is_right:
            raise ValueError(f"the task's own check says: {{str(complaint)[:500]}}")
        return True

    return Predicate(accepted)


def adapt(solution):
    return calling(solution.custom_kernel) if hasattr(solution, "custom_kernel") else None
'''
