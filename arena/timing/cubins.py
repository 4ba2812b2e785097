"""The code behind a worker's kernels. CUPTI hands over each module's cubin as the driver loads it."""

import ctypes
import struct
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

from arena.kernels.runtime import driver
from arena.timing.launch_list import Uncapturable

_DRIVER_CALLS, _RESOURCES, _MODULE_LOADED, _ON_RETURN = 1, 3, 6, 1
_LOADERS = b"cuModuleLoad", b"cuLibraryLoadData", b"cuLibraryUnload"
_CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))

_SYMBOLS, _RELOCATIONS = 2, {4: 24, 9: 16}  # types of ELF section, the second with the size of an entry
_VARIABLE_SECTIONS = b".nv.global", b".nv.global.init", b".nv.constant3"


class Cubins:
    """Make it before the solution loads anything. Two modules may have kernels of one name, so handles decide."""

    def __init__(self) -> None:
        self._loaded: list[bytes] = []
        self._of_module: dict[int, bytes] = {}
        self._of_library: dict[int, bytes] = {}
        self._found: dict[tuple[int, str], bytes] = {}
        self._obstacle = ""
        try:
            self._subscribe()
        except (ImportError, OSError, RuntimeError) as error:
            self._obstacle = f"CUPTI, which records its kernels, does not work here: {error}"

    def of(self, module: int, kernel: str) -> bytes:
        if self._obstacle:
            raise Uncapturable(self._obstacle)
        if (module, kernel) not in self._found:
            section = f".text.{kernel}\0".encode()
            found = next((cubin for cubin in self._candidates(module, section) if section in cubin), None)
            if found is None:
                raise Uncapturable(f"the code of its kernel {kernel[:100]} was not seen to load")
            self._found[module, kernel] = found
        return self._found[module, kernel]

    def _candidates(self, module: int, section: bytes) -> Iterator[bytes]:
        yield self._of_module.get(module, b"")
        for library, cubin in list(self._of_library.items()):
            if section in cubin and driver.handle_from("cuLibraryGetModule", c_void_p(library)).value == module:
                yield cubin
        yield from reversed(self._loaded)  # the runtime loads its own unseen, and C++ keeps their names apart

    def _subscribe(self) -> None:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        cupti, subscriber = ctypes.CDLL(_loaded_cupti() or load_nvidia_dynamic_lib("cupti").abs_path), c_void_p()
        self._callback, name = _CALLBACK(self._notice), ctypes.c_char_p()
        if cupti.cuptiSubscribe(byref(subscriber), self._callback, None):
            raise RuntimeError("another profiler is attached")
        cupti.cuptiEnableCallback(1, subscriber, _RESOURCES, _MODULE_LOADED)
        for number in range(1, 1024):
            known = not cupti.cuptiGetCallbackName(_DRIVER_CALLS, number, byref(name))
            if known and (name.value or b"").startswith(_LOADERS):
                cupti.cuptiEnableCallback(1, subscriber, _DRIVER_CALLS, number)

    def _notice(self, _: int, domain: int, event: int, data: "ctypes._Pointer[ctypes.c_uint64]") -> None:
        if domain == _RESOURCES:
            _, nbytes, address = (ctypes.c_uint64 * 3).from_address(data[2])  # CUpti_ModuleResourceData
            self._loaded.append(ctypes.string_at(address, nbytes))
            return
        site, function, arguments, status = data[:4]  # CUpti_CallbackData
        if site & 0xFFFFFFFF != _ON_RETURN or ctypes.c_int.from_address(status).value:
            return
        called, (first, second) = ctypes.string_at(function), (ctypes.c_uint64 * 2).from_address(arguments)
        self._found.clear()  # a handle may have been used again
        if called == b"cuLibraryUnload":
            self._of_library.pop(first, None)
        elif called.startswith(b"cuModule"):
            self._of_module[ctypes.c_uint64.from_address(first).value] = self._loaded[-1] if self._loaded else b""
        elif ctypes.string_at(second, 4) == b"\x7fELF":  # a library's module loads later, at its first use
            self._of_library[ctypes.c_uint64.from_address(first).value] = _elf_at(second)


def _loaded_cupti() -> str | None:
    """torch brings its own, and a process can have only one."""
    with open("/proc/self/maps") as mappings:
        return next((line.split(None, 5)[5].strip() for line in mappings if "/libcupti." in line), None)


def _elf_at(address: int) -> bytes:
    programs_at, sections_at, *sizes = struct.unpack_from("<2Q6x4H", ctypes.string_at(address, 64), 32)
    return ctypes.string_at(address, max(programs_at + sizes[0] * sizes[1], sections_at + sizes[2] * sizes[3]))


class _Section(NamedTuple):
    name: int
    type: int
    offset: int
    size: int
    link: int
    info: int


@cache
def variable_names(cubin: bytes) -> list[str]:
    """Of its __device__ and __constant__ variables, but for those that the loader fills with addresses."""
    table, count, names_section = struct.unpack_from("<Q12x2H", cubin, 40)
    sections = [_Section(*struct.unpack_from("<2I16x2Q2I", cubin, table + 64 * number)) for number in range(count)]

    def text(strings: int, offset: int) -> bytes:
        start = sections[strings].offset + offset
        return cubin[start : cubin.index(0, start)]

    holders = {n for n, section in enumerate(sections) if text(names_section, section.name) in _VARIABLE_SECTIONS}
    relocated = [
        (section.info, struct.unpack_from("<Q", cubin, place)[0])
        for section in sections
        if section.type in _RELOCATIONS and section.info in holders
        for place in range(section.offset, section.offset + section.size, _RELOCATIONS[section.type])
    ]
    symbols, found = next(section for section in sections if section.type == _SYMBOLS), []
    for name, holder, start, size in struct.iter_unpack("<I2xH2Q", cubin[symbols.offset :][: symbols.size]):
        is_plain = not any(section == holder and start <= place < start + size for section, place in relocated)
        if holder in holders and size and is_plain:
            found.append(text(symbols.link, name).decode())
    return [name for name in found if not name.startswith(("$", "__unnamed"))]  # those are the texts of assertions


def variable_of(module: int, name: str) -> tuple[int, int] | None:
    """Its address and size."""
    address, nbytes = ctypes.c_uint64(), c_size_t()
    missing = driver.libcuda().cuModuleGetGlobal_v2(byref(address), byref(nbytes), c_void_p(module), name.encode())
    return None if missing else (address.value, nbytes.value)
