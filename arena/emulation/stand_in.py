"""Poses as an H100 on a machine without one, so that a call compiles its kernels for that GPU and launches none.

Tensors stay on the CPU and only claim to be on the GPU. It changes the whole process for good.
"""

import contextlib
import ctypes
import re
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

H100 = {"major": 9, "minor": 0, "multi_processor_count": 132, "shared_memory_per_block_optin": 232448}

_GPU = torch.device("cuda", 0)
_CLAIMS: dict[Any, Any] = {
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.device.__get__: _GPU,
    Tensor.get_device: 0,
}
_UNKNOWN_MACRO = re.compile(r'identifier "[A-Z][A-Z0-9_]*" is undefined')


class StandIn(TorchFunctionMode):
    """Enter it around a call. If that raises and `complaint` is set, a compiler has refused a kernel."""

    def __init__(self, gpu: dict[str, int] = H100) -> None:
        super().__init__()
        self.gpu, self.complaint = SimpleNamespace(name="a stand-in", L2_cache_size=50 << 20, **gpu), ""
        self.compiled: list[str] = []
        self._place = ""  # of the statement that Triton last refused
        self._pose_to_torch()
        self._pose_to_triton()
        self._pose_as_driver()
        with contextlib.suppress(ImportError):
            self._watch_nvrtc()

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function in _CLAIMS:
            return _CLAIMS[function]
        if function is Tensor.cuda:
            return arguments[0]
        if function is torch.device:
            return function(*arguments, **options or {})
        return function(*map(_on_cpu, arguments), **{name: _on_cpu(value) for name, value in (options or {}).items()})

    def compile_bare(self, file: Path) -> None:
        """For a file that no call has compiled. It cannot be judged if it needs nvcc, or macros from its launcher."""
        from arena.kernels.runtime.compiler import CompileError, compile_cubin, read_with_headers

        texts, needs_toolkit = read_with_headers(file)
        if needs_toolkit or any(b"<<<" in text for text in texts.values()):
            return
        try:
            compile_cubin(file, (self.gpu.major, self.gpu.minor), {})
        except CompileError as error:
            if not _UNKNOWN_MACRO.search(str(error)):
                raise

    def _pose_to_torch(self) -> None:
        gpu = self.gpu
        generator = SimpleNamespace(get_offset=lambda: 0, set_offset=lambda offset: None, initial_seed=lambda: 0)
        answers = {
            "is_available": True,
            "device_count": 1,
            "current_device": 0,
            "get_device_properties": gpu,
            "get_device_capability": (gpu.major, gpu.minor),
            "get_device_name": gpu.name,
            "current_stream": SimpleNamespace(cuda_stream=0, device=_GPU),
            "is_current_stream_capturing": False,
            "device": contextlib.nullcontext(),
            "device_of": contextlib.nullcontext(),
            "set_device": None,
            "synchronize": None,
        }
        vars(torch.cuda).update({name: _always(answer) for name, answer in answers.items()})
        vars(torch.cuda).update(default_generators=[generator])
        vars(torch._C).update(_cuda_getCurrentRawStream=_always(0), _cuda_getDevice=_always(0))
        guards = vars(torch._C._dynamo.guards)
        guards["_empty_strided_cuda"] = guards["_empty_strided_cpu"]

    def _pose_as_driver(self) -> None:
        class Driver:
            def __getattr__(self, function: str) -> Callable[..., int]:
                return _always(0)

        load = ctypes.CDLL
        vars(ctypes)["CDLL"] = lambda name, *rest, **options: (
            Driver() if name == "libcuda.so.1" else load(name, *rest, **options)
        )

    def _pose_to_triton(self) -> None:
        try:
            import triton
            from triton.backends.compiler import GPUTarget
            from triton.compiler.code_generator import CodeGenerator
        except ImportError:
            return
        target = GPUTarget("cuda", 10 * self.gpu.major + self.gpu.minor, 32)
        answers = {"get_current_device": 0, "get_current_stream": 0, "get_current_target": target}
        triton.runtime.driver.set_active(SimpleNamespace(**{name: _always(a) for name, a in answers.items()}))
        run, visit = triton.JITFunction.run, CodeGenerator.visit

        def visit_noting_errors(generator: Any, node: Any) -> Any:
            try:
                return visit(generator, node)
            except Exception:
                is_users = not Path(generator.file_name).is_relative_to(Path(triton.__file__).parent)
                if is_users and hasattr(node, "lineno") and not self._place:
                    self._place = f"{generator.file_name}, line {generator.begin_line + node.lineno}, in "
                raise

        def compile_only(kernel: Any, *arguments: Any, **options: Any) -> Any:
            self._place = ""
            try:
                compiled = run(kernel, *arguments, **options | {"warmup": True})
                if (needed := compiled.metadata.shared) > (limit := self.gpu.shared_memory_per_block_optin):
                    raise triton.OutOfResources(needed, limit, "shared memory")
            except (triton.TritonError, RuntimeError) as error:
                self.complaint = f"{self._place}{kernel.__name__}: {_root_message(error)}"
                raise
            self.compiled.append(kernel.__name__)
            return compiled

        def first_that_compiles(tuner: Any, *arguments: Any, **options: Any) -> Any:
            def attempt(configuration: Any) -> Any:
                named = options | configuration.all_kwargs()
                if configuration.pre_hook:  # it may set the block shape of a tensor descriptor
                    configuration.pre_hook(dict(zip(tuner.arg_names, arguments, strict=False)) | named)
                tuner.best_config = configuration
                return tuner.fn.run(*arguments, **named)

            *others, last = tuner.configs
            for configuration in others:
                with contextlib.suppress(triton.TritonError, RuntimeError):
                    return attempt(configuration)
                self.complaint = ""
            return attempt(last)

        triton.JITFunction.run, triton.runtime.Autotuner.run = compile_only, first_that_compiles
        CodeGenerator.visit = visit_noting_errors

    def _watch_nvrtc(self) -> None:
        from cuda.bindings import nvrtc

        from arena.kernels.runtime.compiler import log_of

        compile_program = nvrtc.nvrtcCompileProgram

        def watched(program: Any, *options: Any) -> Any:
            (status,) = reply = compile_program(program, *options)
            if status == nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION:
                log = log_of(program)
                # The machine that has the GPU may well have the toolkit's header.
                if not re.search(r'open source file "(cuda|cooperative|mma|cub/|cut|thrust/|nv/|crt/)', log):
                    self.complaint = next((line for line in log.splitlines() if "error" in line), log)
            return reply

        nvrtc.nvrtcCompileProgram = watched


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *arguments, **options: answer


def _on_cpu(value: Any) -> Any:
    return "cpu" if isinstance(value, torch.device | str) and re.fullmatch(r"cuda(:\d+)?", str(value)) else value


def _root_message(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(getattr(error, "error_message", None) or error).strip().split("\n")[-1]
