"""A tiny producer of GPU arrays, over the CUDA runtime that libroundel uses or its double."""

import ctypes
import os
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np

# A library's handle finds its dependencies' functions too, so this serves the real runtime.
_runtime = ctypes.CDLL(os.environ["ROUNDEL_LIBRARY"])
_NON_BLOCKING, _NO_TIMING, _ANY_DIRECTION, _DLPACK_CUDA = 1, 2, 4, 2
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_CAPSULE_NAME = b"dltensor"  # A capsule does not copy its name.


def cuda(function, *arguments):
    status = getattr(_runtime, f"cuda{function}")(*arguments)
    assert status == 0, f"cuda{function} returned {status}"


class Stream:
    """It does not synchronise with the default stream, so only an explicit wait orders it."""

    def __init__(self):
        self.handle = c_void_p()
        cuda("StreamCreateWithFlags", byref(self.handle), _NON_BLOCKING)
        self.cuda_stream = self.handle.value

    def delay(self):
        """Makes a real GPU late. The double runs everything as late as it may anyway."""
        cuda("LaunchHostFunc", self.handle, ctypes.CDLL(None).usleep, c_void_p(50_000))

    def precede(self, other):
        event = c_void_p()
        cuda("EventCreateWithFlags", byref(event), _NO_TIMING)
        cuda("EventRecord", event, self.handle)
        cuda("StreamWaitEvent", c_void_p(other), event, 0)
        cuda("EventDestroy", event)

    def copy(self, target, source, count):
        pointers = c_void_p(target), c_void_p(source)
        cuda("MemcpyAsync", *pointers, c_size_t(count), _ANY_DIRECTION, self.handle)

    def read(self, array):
        """Takes anything with CUDA's array interface, and waits for no other stream."""
        interface = array.__cuda_array_interface__
        values = np.empty(interface["shape"], interface["typestr"])
        self.copy(values.ctypes.data, interface["data"][0], values.nbytes)
        cuda("StreamSynchronize", self.handle)
        return values


class _ManagedTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("dimensions", c_int32),
        ("kind", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    ]


class Memory:
    """Its values are written late on `stream`, over bytes that would make a sum wrong."""

    def __init__(self, values, stream, gpu):
        values = np.ascontiguousarray(values)
        self.shape, self.dtype, self.stream, self.gpu = values.shape, values.dtype, stream, gpu
        pointer, count = c_void_p(), values.nbytes
        cuda("Malloc", byref(pointer), c_size_t(2 * count))
        self.address = pointer.value
        cuda("MemsetAsync", pointer, 0x7F, c_size_t(count), stream.handle)
        stream.copy(self.address + count, values.ctypes.data, count)
        stream.delay()
        stream.copy(self.address, self.address + count, count)
        self.__cuda_array_interface__ = {
            "data": (self.address, False),
            "shape": self.shape,
            "typestr": self.dtype.str,
        }

    def __del__(self, free=_runtime.cudaFree):
        free(c_void_p(self.address))


class Array(Memory):
    def __dlpack_device__(self):
        return _DLPACK_CUDA, self.gpu

    def __dlpack__(self, stream):
        self.stream.precede(stream)
        kind, shape = "iuf".index(self.dtype.kind), (c_int64 * len(self.shape))(*self.shape)
        self._exported = _ManagedTensor(
            self.address,
            (_DLPACK_CUDA, self.gpu),
            len(shape),
            kind,
            8 * self.dtype.itemsize,
            1,
            shape,
        )
        return _new_capsule(ctypes.addressof(self._exported), _CAPSULE_NAME, None)
