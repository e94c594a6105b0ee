"""Collective operations on NumPy arrays, PyTorch tensors and anything with DLPack.

`roundel.torch` is a back end for torch.distributed, and `roundel.horovod.torch` is Horovod's API.
"""

from roundel._library import library
from roundel.context import Context
from roundel.errors import CommunicationError, Error, MismatchError, SettingError, UsageError
from roundel.work import Work

__version__: str = library.roundel_version().decode()
__all__ = [
    "CommunicationError",
    "Context",
    "Error",
    "MismatchError",
    "SettingError",
    "UsageError",
    "Work",
]
