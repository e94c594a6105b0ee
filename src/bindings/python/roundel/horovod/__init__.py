"""Horovod's interface on Roundel. `roundel.horovod.torch` is its PyTorch API."""

from roundel.horovod.runner import run

__version__ = "0.28.1"  # Scripts test this, so it is the version of Horovod whose API this is.
__all__ = ["run"]
