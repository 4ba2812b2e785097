"""Reads a captured CUDA graph as the steps of a launch list."""

import ctypes
import struct
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from graphlib import TopologicalSorter

from arena.kernels.runtime import driver
from arena.timing.launch_list import MAX_STEPS, Copy, Fill, Launch, Step, Uncapturable

_KERNEL, _COPY, _FILL, _EMPTY = 0, 1, 2, 5
_OTHER_NODES = {3: "a host function", 4: "another graph", 6: "an outside event", 7: "an outside event"}
_OTHER_NODES |= {10: "cudaMallocAsync", 11: "cudaFreeAsync", 13: "a conditional node"}
_PROGRAMMATIC = 1  # a type of edge
_COOPERATIVE, _CLUSTER, _CLUSTER_POLICY = 2, 4, 5  # attributes of a launch
_CARVEOUT, _REQUIRED_CLUSTER = 9, (11, 12, 13)  # attributes of a function
_MEMORY_TYPE, _DEVICE_MEMORY = 2, 2


def steps_of(graph: int, but: int) -> list[tuple[Step, int]]:
    """In an order that respects the edges, each with its kernel's module. A launch's cubin is left to fill in."""
    nodes = [node for node in _nodes(graph) if node != but]
    if len(nodes) > MAX_STEPS:
        raise Uncapturable(f"it makes {len(nodes)} launches, past the limit of {MAX_STEPS}")
    earlier: dict[int, dict[int, bool]] = {node: {} for node in nodes}
    for source, target, programmatic in _edges(graph):
        if target != but:
            earlier[target][source] = programmatic
    numbers = {node: number for number, node in enumerate(TopologicalSorter(earlier).static_order())}
    found = []
    for node in numbers:
        step, module = _step(c_void_p(node))
        step.after = sorted(numbers[source] for source in earlier[node])
        if isinstance(step, Launch):
            step.overlaps = next((numbers[source] for source, early in earlier[node].items() if early), None)
        found.append((step, module))
    return found


def is_on_gpu(address: int) -> bool:
    kind = c_int()
    unknown = driver.libcuda().cuPointerGetAttribute(byref(kind), _MEMORY_TYPE, c_uint64(address))
    return not unknown and kind.value == _DEVICE_MEMORY


def _nodes(graph: int) -> list[int]:
    count = c_size_t()
    driver.call("cuGraphGetNodes", c_void_p(graph), None, byref(count))
    nodes = (c_uint64 * count.value)()
    driver.call("cuGraphGetNodes", c_void_p(graph), nodes, byref(count))
    return list(nodes)


def _edges(graph: int) -> list[tuple[int, int, bool]]:
    count = c_size_t()
    driver.call("cuGraphGetEdges_v2", c_void_p(graph), None, None, None, byref(count))
    sources, targets, details = ((c_uint64 * count.value)() for _ in range(3))
    if count.value:
        driver.call("cuGraphGetEdges_v2", c_void_p(graph), sources, targets, details, byref(count))
    return list(zip(sources, targets, [detail >> 16 & 0xFF == _PROGRAMMATIC for detail in details], strict=True))


def _step(node: c_void_p) -> tuple[Step, int]:
    kind, fields = c_int(), (c_uint64 * 32)()
    driver.call("cuGraphNodeGetType", node, byref(kind))
    if kind.value == _KERNEL:
        driver.call("cuGraphKernelNodeGetParams_v2", node, fields)
        return _launch(node, bytes(fields))
    if kind.value == _COPY:
        driver.call("cuGraphMemcpyNodeGetParams", node, fields)
        return _copy_step(list(fields)), 0
    if kind.value == _FILL:
        driver.call("cuGraphMemsetNodeGetParams", node, fields)
        target, pitch, value, size, width, height = struct.unpack_from("2Q2I2Q", fields)
        return Fill(target=target, width=width * size, height=height, pitch=pitch, value=value, value_bytes=size), 0
    if kind.value == _EMPTY:
        return Step(), 0
    raise Uncapturable(f"its graph holds {_OTHER_NODES.get(kind.value, f'a node of type {kind.value}')}")


def _copy_step(fields: list[int]) -> Copy:
    """Of a CUDA_MEMCPY3D."""
    (source, source_pitch), (target, pitch) = _end_of_copy(fields[:11]), _end_of_copy(fields[11:22])
    width, height, depth = fields[22:25]
    if depth > 1 or not (is_on_gpu(source) and is_on_gpu(target)):
        raise Uncapturable("it copies in three dimensions" if depth > 1 else "it copies to or from the host")
    return Copy(target=target, width=width, height=height, pitch=pitch, source=source, source_pitch=source_pitch)


def _end_of_copy(fields: list[int]) -> tuple[int, int]:
    column, row, _, _, _, _, address, _, _, pitch, _ = fields
    return address + row * pitch + column, pitch


def _launch(node: c_void_p, fields: bytes) -> tuple[Launch, int]:
    """Of a CUDA_KERNEL_NODE_PARAMS."""
    handle, *shape, shared_bytes, arguments, extra, kernel = struct.unpack_from("Q7I3Q", fields)
    function = c_void_p(handle) if handle else driver.handle_from("cuKernelGetFunction", c_void_p(kernel))

    def of_node(attribute: int) -> list[int]:
        value = (ctypes.c_uint * 16)()
        driver.libcuda().cuGraphKernelNodeGetAttribute(node, attribute, value)
        return list(value)

    def of_function(attribute: int) -> int:
        driver.libcuda().cuFuncGetAttribute(byref(value := c_int()), attribute, function)
        return value.value

    cluster = of_node(_CLUSTER) if of_node(_CLUSTER)[0] else list(map(of_function, _REQUIRED_CLUSTER))
    launch = Launch(
        cubin="",
        kernel=ctypes.string_at(driver.handle_from("cuFuncGetName", function)).decode(),
        grid=(shape[0], shape[1], shape[2]),
        block=(shape[3], shape[4], shape[5]),
        shared_bytes=shared_bytes,
        parameters=_gathered(function, arguments) if arguments else _packed(extra),
        cluster=(cluster[0], cluster[1], cluster[2]),
        cluster_policy=of_node(_CLUSTER_POLICY)[0],
        carveout=of_function(_CARVEOUT),
        cooperative=bool(of_node(_COOPERATIVE)[0]),
    )
    return launch, driver.handle_from("cuFuncGetModule", function).value or 0


def parameter_places(function: c_void_p) -> list[tuple[int, int]]:
    """The offset and the size of each."""
    found, offset, size = list[tuple[int, int]](), c_size_t(), c_size_t()
    while not driver.libcuda().cuFuncGetParamInfo(function, c_size_t(len(found)), byref(offset), byref(size)):
        found.append((offset.value, size.value))
    return found


def _gathered(function: c_void_p, arguments: int) -> bytes:
    packed = bytearray()
    for number, (offset, size) in enumerate(parameter_places(function)):
        value = ctypes.string_at(c_uint64.from_address(arguments + 8 * number).value, size)
        packed += bytes(offset - len(packed)) + value
    return bytes(packed)


def _packed(extra: int) -> bytes:
    """cuBLAS passes one buffer. Key 1 names its address, and key 2 that of its size."""
    if not extra:
        return b""
    first_key, first, second_key, second = (c_uint64 * 4).from_address(extra)
    named = {first_key: first, second_key: second}
    return ctypes.string_at(named[1], c_size_t.from_address(named[2]).value)
