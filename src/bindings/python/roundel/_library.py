"""Loads libroundel, and declares the part of include/roundel/roundel.h that the package uses.

ctypes needs neither Python's nor PyTorch's headers, so one build serves all their versions. It also
releases the GIL around every call.
"""

import ctypes
import os
import re
import sys
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from roundel import errors

Handle = c_void_p
Out = c_void_p  # A result, passed with ctypes.byref.


class Struct(ctypes.Structure):
    """A struct of the C API. Each begins with its own size."""

    _fields_ = [("struct_size", c_size_t)]

    @classmethod
    def sized(cls) -> Any:
        return cls(ctypes.sizeof(cls))


class Tensor(Struct):
    _fields_ = [
        ("data", c_void_p),
        ("type", c_int),
        ("memory", c_int),
        ("dimensions", c_size_t),
        ("shape", POINTER(c_int64)),
        ("stream", c_void_p),
    ]


class ReduceOptions(Struct):
    _fields_ = [
        ("reduction", c_int),
        ("prescale", c_double),
        ("postscale", c_double),
        ("weight", c_double),
        ("compression", c_int),
    ]


class Options(Struct):
    _fields_ = [
        ("fusion_threshold", c_size_t),
        ("stall_warning_ms", c_int64),
        ("timeout_ms", c_int64),
        ("dead_after_ms", c_int64),
        ("log_level", c_int),
        ("device", c_int),
        ("gpu", c_int),
        ("gpu_path", c_int),
        ("left_at_their_defaults", c_int64 * 9),
    ]


class Placement(Struct):
    _fields_ = [
        ("rank", c_int),
        ("size", c_int),
        ("local_rank", c_int),
        ("local_size", c_int),
        ("nodes", c_int),
        ("gpu", c_int),
        ("gpu_path", c_int),
        ("core_share", c_double),
        ("node", c_int),
        ("mpi_threads", c_bool),
    ]


class Statistics(Struct):
    _fields_ = [
        (name, c_int64)
        for name in ("operations", "transfers", "rounds", "bytes", "transfer_time_ns")
    ]


class Verdict(Struct):
    _fields_ = [
        ("limit", c_int),
        ("text", c_char_p),
        ("ranks", POINTER(c_int)),
        ("rank_count", c_size_t),
    ]


class RankFigures(Struct):
    _fields_ = [
        ("steps", c_int64),
        *((name, c_double) for name in ("data", "compute", "exchange", "wait", "update", "wall")),
        *((name, c_double) for name in ("bytes", "transfer", "core_share", "busy_cores")),
    ]


_T, _HOW = POINTER(Tensor), POINTER(ReduceOptions)
_ARGUMENTS: dict[str, list[Any]] = {
    "build_info": [Out, Out],
    "options_init": [POINTER(Options), c_size_t],
    "context_create": [POINTER(Options), Out],
    "context_create_on_fortran": [c_int, POINTER(Options), Out],
    "context_placement": [Handle, POINTER(Placement)],
    "subset": [Handle, POINTER(c_int), c_size_t, Out],
    "subset_by_members": [Handle, POINTER(c_int), c_size_t, Out],
    "expect_subsets": [Handle],
    "check": [Handle],
    "close": [Handle],
    "abort": [Handle, c_char_p],
    "join": [Handle, Out],
    "host_name": [Handle, c_int, Out],
    "log": [Handle, c_int, c_char_p],
    "start_timeline": [Handle, c_char_p],
    "stop_timeline": [Handle],
    "records_timeline": [Handle, Out],
    "add_span": [Handle, c_char_p, c_int64, c_int64, c_char_p],
    "context_statistics": [Handle, POINTER(Statistics)],
    "profiler_create": [Handle, c_int, Out],
    "profiler_add": [Handle, c_int, c_double],
    "profiler_gather": [Handle, POINTER(Verdict)],
    "profiler_figures": [Handle, c_int, POINTER(RankFigures)],
    "buffer_create": [Handle, c_size_t, c_int, Out],
    "buffer_data": [Handle, Out],
    "buffer_destroy": [Handle],
    "rows_tensor": [Handle, _T],
    "rows_splits": [Handle, Out, Out],
    "rows_indices": [Handle, Out, Out],
    "rows_destroy": [Handle],
    "work_done": [Handle, Out],
    "work_wait": [Handle, Out],
    "work_wait_for": [Handle, c_int64, c_bool, Out],
    "work_wait_on_stream": [Handle, c_void_p, Out],
    "work_source": [Handle, Out],
    "work_destroy": [Handle],
    "allreduce_async": [Handle, _T, _T, _HOW, c_char_p, Out],
    "allreduce_group_async": [Handle, _T, c_size_t, _HOW, c_char_p, Out],
    "allreduce_sparse_async": [Handle, POINTER(c_int64), c_size_t, _T, c_int, c_char_p, Out],
    "reduce_async": [Handle, _T, c_int, _HOW, c_char_p, Out],
    "reduce_scatter_async": [Handle, _T, _T, _HOW, c_char_p, Out],
    "broadcast_async": [Handle, _T, c_int, c_char_p, Out],
    "allgather_async": [Handle, _T, _T, c_char_p, Out],
    "gather_async": [Handle, _T, _T, c_int, c_char_p, Out],
    "scatter_async": [Handle, _T, _T, c_int, c_char_p, Out],
    "alltoall_async": [Handle, _T, _T, POINTER(c_int64), c_size_t, c_char_p, Out],
    "barrier_async": [Handle, c_char_p, Out],
    "send_async": [Handle, _T, c_int, c_int, Out],
    "recv_async": [Handle, _T, c_int, c_int, Out],
}

_ERRORS: dict[int, type[Exception]] = {
    1: errors.UsageError,
    2: errors.SettingError,
    3: errors.MismatchError,
    4: errors.CommunicationError,
    5: MemoryError,
}


def _library_path() -> str:
    if path := os.environ.get("ROUNDEL_LIBRARY"):
        return path
    import importlib.metadata

    for package in importlib.metadata.distributions(name="roundel"):
        for file in package.files or []:
            if file.name.startswith("libroundel.so"):
                return str(file.locate())
    raise ImportError(
        "roundel was not installed with its library. Install it with `pip install .`, without -e, "
        "or set ROUNDEL_LIBRARY to the path of libroundel.so."
    )


def _load() -> ctypes.CDLL:
    # A conda environment's C++ runtime is newer than the system's. If the library loaded the
    # system's first, the environment's PyTorch could not be imported afterwards.
    if os.path.exists(runtime := os.path.join(sys.base_prefix, "lib", "libstdc++.so.6")):
        ctypes.CDLL(runtime)
    try:
        loaded = ctypes.CDLL(_library_path())
    except OSError as error:
        raise ImportError(
            f"roundel cannot load its library: {error}. It needs the MPI and the spdlog that it "
            "was built with, and CUDA and NCCL if the build found those. On Debian or Ubuntu, run "
            "`apt install openmpi-bin libspdlog-dev`; with conda, `conda install openmpi spdlog`; "
            "on a cluster, load MPI's module."
        ) from None
    for name, arguments in _ARGUMENTS.items():
        getattr(loaded, f"roundel_{name}").argtypes = arguments
    loaded.roundel_last_error.restype = loaded.roundel_version.restype = c_char_p
    return loaded


library = _load()


def error_of(status: int) -> Exception:
    """Returns the exception for the call that this thread has just made."""
    message = library.roundel_last_error().decode(errors="replace")
    # The C function's name means nothing to a Python program.
    return _ERRORS.get(status, errors.Error)(re.sub(r"^roundel_\w+: ", "", message))


def check(status: int) -> None:
    if status:
        raise error_of(status)


def build_info() -> tuple[bool, int]:
    """Returns whether the library was built with CUDA, and NCCL's version code or 0."""
    has_cuda, nccl_version = c_bool(), c_int()
    check(library.roundel_build_info(ctypes.byref(has_cuda), ctypes.byref(nccl_version)))
    return has_cuda.value, nccl_version.value
