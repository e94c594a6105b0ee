"""Reads the capsule that a tensor's __dlpack__() returns."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

_HOST_DEVICES = {1, 3}  # Ordinary and pinned memory.
_CUDA_DEVICES = {2, 13}  # Device and managed memory.
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY_OR_COPIED = 0b11
_LEGACY_DEFAULT_STREAM = 1


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("dimensions", c_int32),
        ("kind", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class _Versioned(ctypes.Structure):
    _fields_ = [
        ("version", c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    ]


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    capsule: object  # It is never consumed, so its own destructor releases the tensor.
    address: int
    dtype: str
    shape: tuple[int, ...]
    gpu: int | None
    read_only: bool


def export(tensor: Any) -> Exported:
    """A tensor on a GPU is ready on the legacy default stream. Raises ValueError with a cause."""
    device, index = tensor.__dlpack_device__()
    on_gpu = device in _CUDA_DEVICES
    if not on_gpu and device not in _HOST_DEVICES:
        raise ValueError(f"its device type is {int(device)}, which is neither the CPU nor CUDA")
    stream = _LEGACY_DEFAULT_STREAM if on_gpu else None
    try:
        capsule = tensor.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The protocol prescribes this for producers that predate version 1.
        capsule = tensor.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(pointer)
        found, read_only = versioned.tensor, bool(versioned.flags & _READ_ONLY_OR_COPIED)
    else:
        found, read_only = _Tensor.from_address(pointer), False

    shape = tuple(found.shape[: found.dimensions]) if found.dimensions else ()
    if found.strides and 0 not in shape:
        strides, expected = tuple(found.strides[: found.dimensions]), 1
        for size, stride in zip(reversed(shape), reversed(strides), strict=True):
            if size > 1 and stride != expected:
                raise ValueError(f"it is not contiguous, with shape {shape} and strides {strides}")
            expected *= size
    kind = _KINDS.get(found.kind, f"DLPack type {found.kind} of width ")
    dtype = kind if kind == "bool" else f"{kind}{found.bits}"
    if found.lanes != 1:
        dtype += f"x{found.lanes}"
    address = (found.data or 0) + found.byte_offset
    return Exported(capsule, address, dtype, shape, index if on_gpu else None, read_only)
