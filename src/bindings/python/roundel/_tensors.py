"""Describes callers' arrays to the library, and shows the library's memory as arrays. No copies."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from roundel import _dlpack
from roundel._library import Tensor
from roundel.errors import UsageError

HOST, DEVICE = 0, 1

# The name and NumPy's type string of each roundel_data_type, in its order.
_TYPES = {
    "bool": "|b1",
    "int8": "|i1",
    "uint8": "|u1",
    "int16": "<i2",
    "uint16": "<u2",
    "int32": "<i4",
    "uint32": "<u4",
    "int64": "<i8",
    "uint64": "<u8",
    "float16": "<f2",
    "bfloat16": "bfloat16",
    "float32": "<f4",
    "float64": "<f8",
}
_CODES = {spelling: code for code, pair in enumerate(_TYPES.items()) for spelling in pair}
_TYPE_STRINGS = list(_TYPES.values())
_TENSOR_SIZE = ctypes.sizeof(Tensor)


class UnsuitableError(Exception):
    """Says what is wrong with a tensor. The caller adds which tensor it is."""


@functools.cache
def _code_of(dtype: Any) -> int:
    name = str(dtype).removeprefix("torch.")
    if name not in _CODES:
        raise UnsuitableError(f"holds {name}, but Roundel takes {', '.join(_TYPES)}")
    return _CODES[name]


@functools.lru_cache(maxsize=4096)
def _c_shape(shape: tuple[int, ...]) -> Any:
    return (ctypes.c_int64 * len(shape))(*shape)


def _require_gpu(index: int, gpu: int) -> None:
    if gpu < 0:
        raise UnsuitableError(f'is on GPU {index}, but the context has none. Pass device="cuda"')
    if index != gpu:
        raise UnsuitableError(f"is on GPU {index}, but this rank's GPU is {gpu}")


def is_torch(tensor: Any) -> bool:
    return "torch" in sys.modules and isinstance(tensor, sys.modules["torch"].Tensor)


def _describe_torch(tensor: Any, gpu: int, _written: bool) -> Tensor:
    if tensor.layout is not sys.modules["torch"].strided:
        raise UnsuitableError(f"has the layout {tensor.layout}. Call to_dense() on it")
    if not tensor.is_contiguous():
        raise UnsuitableError(
            f"is not contiguous: its shape is {tuple(tensor.shape)} and its strides are "
            f"{tensor.stride()}. Call contiguous() on it"
        )
    memory, stream = HOST, None
    if not tensor.is_cpu:
        if not tensor.is_cuda:
            raise UnsuitableError(f"is on {tensor.device}, which is neither the CPU nor CUDA")
        _require_gpu(tensor.get_device(), gpu)
        memory, stream = DEVICE, current_stream(gpu)
    shape, code = tensor.shape, _code_of(tensor.dtype)
    return Tensor(
        _TENSOR_SIZE, tensor.data_ptr(), code, memory, len(shape), _c_shape(shape), stream
    )


def _describe_numpy(array: Any, _gpu: int, written: bool) -> Tensor:
    interface = array.__array_interface__
    (address, read_only), shape = interface["data"], interface["shape"]
    if interface["strides"] is not None:
        raise UnsuitableError(
            f"is not contiguous: its shape is {shape} and its strides are {array.strides}. "
            "Call numpy.ascontiguousarray() on it"
        )
    if read_only and written:
        raise UnsuitableError("is read-only")
    return Tensor(_TENSOR_SIZE, address, _code_of(array.dtype), HOST, len(shape), _c_shape(shape))


def _describe_dlpack(tensor: Any, gpu: int, written: bool) -> Tensor:
    try:
        exported = _dlpack.export(tensor)
    except (BufferError, ValueError) as error:
        raise UnsuitableError(f"cannot be used through DLPack: {error}") from None
    if exported.gpu is not None:
        _require_gpu(exported.gpu, gpu)
    if exported.read_only and written:
        raise UnsuitableError("is read-only")
    memory, shape = HOST if exported.gpu is None else DEVICE, exported.shape
    code = _code_of(exported.dtype)
    described = Tensor(_TENSOR_SIZE, exported.address, code, memory, len(shape), _c_shape(shape))
    described.capsule = exported.capsule
    return described


def _describe_device_array(array: "DeviceArray", _gpu: int, _written: bool) -> Tensor:
    interface = array.__cuda_array_interface__
    shape, code = interface["shape"], _CODES[interface["typestr"]]
    return Tensor(_TENSOR_SIZE, interface["data"][0], code, DEVICE, len(shape), _c_shape(shape))


@functools.cache
def _describer(kind: type) -> Callable[[Any, int, bool], Tensor]:
    if kind is DeviceArray:
        return _describe_device_array
    if "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor):
        return _describe_torch
    if "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].ndarray):
        return _describe_numpy
    if hasattr(kind, "__dlpack__"):
        return _describe_dlpack
    raise UnsuitableError(f"is a {kind.__name__}, not a NumPy array or a tensor with DLPack")


def describe(
    tensor: Any, gpu: int, written: bool, call: str, name: str | None, role: str
) -> Tensor:
    """Returns the C struct, which keeps `tensor` alive. The last three arguments are for errors."""
    kind: Any = type(tensor)
    try:
        described = _describer(kind)(tensor, gpu, written)
    except UnsuitableError as cause:
        label = f'{call} "{name}"' if name else call
        raise UsageError(f"{label}: {role} {cause}") from None
    described.owner = tensor
    return described


def current_stream(gpu: int) -> int:
    stream: int = sys.modules["torch"].cuda.current_stream(gpu).cuda_stream
    return stream


class DeviceArray:
    """GPU memory of the library. CuPy, Numba and PyTorch take it without a copy.

    An operation on it follows the legacy default stream.
    """

    def __init__(self, address: int, shape: Sequence[int], type_string: str, owner: object) -> None:
        self.owner = owner
        self.__cuda_array_interface__: dict[str, Any] = {
            "version": 2,
            "data": (address, False),
            "shape": tuple(shape),
            "typestr": type_string,
        }


def _host_bytes(address: int, count: int, owner: object) -> Any:
    memory: Any = (ctypes.c_char * count).from_address(address)
    memory.owner = owner
    return memory


def element_type(dtype: Any) -> tuple[int, int]:
    """Returns the library's code for a dtype of NumPy or PyTorch, and its size in bytes."""
    try:
        code = _code_of(dtype)
    except UnsuitableError as cause:
        raise UsageError(f"the tensor {cause}") from None
    return code, 2 if code == _CODES["bfloat16"] else int(_TYPE_STRINGS[code][2])


def as_torch(address: int, shape: Sequence[int], dtype: Any, gpu: int | None, owner: object) -> Any:
    """Returns a tensor on the memory at `address`, which `owner` keeps alive."""
    torch = sys.modules["torch"]
    device = "cpu" if gpu is None else f"cuda:{gpu}"
    count = math.prod(shape) * dtype.itemsize
    if count == 0:
        return torch.empty(shape, dtype=dtype, device=device)
    if gpu is None:
        raw = torch.frombuffer(_host_bytes(address, count, owner), dtype=torch.uint8)
    else:
        raw = torch.as_tensor(DeviceArray(address, [count], "|u1", owner), device=device)
    # Unlike view(), set_() makes a tensor that autograd does not treat as a view of another.
    return torch.empty(0, dtype=dtype, device=device).set_(raw.untyped_storage(), 0, shape)


def as_array(address: int, shape: Sequence[int], code: int, memory: int, owner: object) -> Any:
    """Like as_torch(), but returns a NumPy array, or a DeviceArray for device memory."""
    if code == _CODES["bfloat16"]:
        raise UsageError("NumPy has no bfloat16 to hold the result in. Pass a tensor as `out`.")
    if memory == DEVICE:
        return DeviceArray(address, shape, _TYPE_STRINGS[code], owner)
    import numpy

    dtype = numpy.dtype(_TYPE_STRINGS[code])
    count = math.prod(shape) * dtype.itemsize
    return numpy.ndarray(shape, dtype, _host_bytes(address, count, owner) if count else None)
