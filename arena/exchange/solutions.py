"""A Trace solution becomes a solution's files."""

import re
from pathlib import Path, PurePosixPath

import yaml

from arena.exchange import templates, trace
from arena.exchange.problems import Files, run_function
from arena.workspace import files
from arena.workspace.problem import Problem

# With the module that each needs.
PYTHON = {"python": "", "pytorch": "", "triton": "triton", "tilelang": "tilelang", "cute_dsl": "cutlass"}
PYTHON |= {"cutile": "cuda.tile", "cudnn_frontend": "cudnn"}
COMPILED = ".c", ".cc", ".cpp", ".cxx", ".cu"


def convert(source: trace.Solution, problem: Problem, beside: Path) -> Files:
    """A source file without content lies in the folder `beside`."""
    contents = {}
    for file in source.sources:
        if not files.stays_inside(file.path):
            raise ValueError(f"the path {file.path!r} leaves its folder")
        content = (beside / file.path).read_bytes() if file.content is None else file.content.encode()
        contents[str(PurePosixPath(file.path))] = content
    file_name, _, function = source.spec.entry_point.partition("::")
    if str(entry := PurePosixPath(file_name)) not in contents or not function:
        raise ValueError(f"its entry point {source.spec.entry_point!r} is no function of its sources")
    manifest: dict[str, object] = {"problem": problem.name, "author": source.author}
    manifest["description"] = source.description or ""
    if entry.suffix == ".py":
        head = templates.PYTHON.format(module=".".join(["", "source", *entry.with_suffix("").parts]), function=function)
        languages = source.spec.languages or [source.spec.language or ""]
        manifest["requires"] = [module for language in languages if (module := PYTHON.get(language.lower()))]
    else:
        head, needs_nvcc = _extension(source.spec, contents, function)
        manifest |= {"devices": ["cuda"]} if needs_nvcc else {}
    body = templates.RETURNING
    if source.spec.destination_passing_style:
        shapes = [", ".join(_expression(problem, size) for size in own.shape or ()) for own in problem.outputs.values()]
        allocate = "zeros" if source.spec.languages else "empty"  # SOL-ExecBench promises zeros
        body = templates.FILLING.format(allocate=allocate, shapes=f"[[{'], ['.join(shapes)}]]")
    own = {
        "run.py": head + run_function(problem.outputs, body),
        "solution.yaml": yaml.safe_dump(manifest, sort_keys=False),
    }
    return {**{f"source/{name}": content for name, content in contents.items()}, **own}


def _extension(build: trace.Build, contents: dict[str, bytes], function: str) -> tuple[str, bool]:
    sources = [name for name in contents if name.endswith(COMPILED)]
    if not any(b"PYBIND11_MODULE" in contents[name] for name in sources):
        raise ValueError("it is no torch extension, since it has no PYBIND11_MODULE; TVM FFI is not supported")
    needs_nvcc = any(name.endswith(".cu") or b"cuda" in contents[name].lower() for name in sources)
    given = {"cuda_cflags": ["-O3", "--use_fast_math"] if build.languages else ["-O3"]} | (build.compile_options or {})
    included = re.findall(rb"[<\"](cublas|cublasLt|cuda)(?:_v2)?\.h", b"".join(contents.values()))
    libraries = sorted({f"-l{name.decode()}" for name in included})
    flags = {
        "extra_cflags": given.get("cflags", []),
        "extra_cuda_cflags": given["cuda_cflags"],
        "with_cuda": needs_nvcc,
    }
    flags["extra_ldflags"] = given.get("ld_flags", []) + libraries
    return templates.EXTENSION.format(
        needs_nvcc=needs_nvcc, sources=sources, flags=flags, function=function
    ), needs_nvcc


def _expression(problem: Problem, size: str) -> str:
    """In `inputs`."""
    text = re.sub(r"\b[^\W\d]\w*\b(?!\()", lambda name: _size_expression(problem, name[0]), size)
    return f"int({text.replace('ceil(', '(lambda x: -(-x // 1))(')})" if "/" in size else text


def _size_expression(problem: Problem, term: str) -> str:
    known = {}
    for number, (name, spec) in enumerate(problem.inputs.items()):
        if spec.shape is None:
            known[name] = f"inputs[{number}]"
        for axis in spec.names:
            if (dimension := spec.dimension(axis)) is not None:
                known.setdefault(axis, f"inputs[{number}].shape[{dimension}]")
    if term in known:
        return known[term]
    # Only the outputs show this axis, so the workloads must tell how it follows from the inputs.
    workloads = [workload.values for workload in problem.workloads.values() if term in workload.values]
    keys = [axis for axis in known if all(axis in values for values in workloads)]
    pairs = {(tuple(values[axis] for axis in keys), values[term]) for values in workloads}
    if len({size for _, size in pairs}) == 1:
        return str(workloads[0][term])
    if not pairs or len(dict(pairs)) < len(pairs):
        raise ValueError(f"its inputs do not settle the size {term!r} of its outputs")
    return f"{dict(sorted(pairs))!r}[{''.join(f'{known[axis]}, ' for axis in keys)}]"
