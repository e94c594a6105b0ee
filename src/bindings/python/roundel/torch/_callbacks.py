"""Names the collectives that a future's callbacks start, as those of DDP's PowerSGD hook do.

A callback runs whenever its future happens to end, so its collectives fall between the training
thread's in another order on each rank. Matched by that order, they could sum unrelated tensors. So
they match by a name that says which callback of which operation started them.
"""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from roundel.context import automatic_names

# The names for each of our futures' callbacks, in the order in which those are added.
_names_of: weakref.WeakKeyDictionary[Any, Iterator[str]] = weakref.WeakKeyDictionary()


def _names_under(parent: str) -> Iterator[str]:
    return map(f"{parent}.".__add__, map(str, itertools.count()))


def is_in_callback() -> bool:
    return automatic_names.get() is not None


def name_checkpoint_thread() -> None:
    """Does the same for the thread of dcp.async_save, which runs beside the training thread."""
    is_saving = threading.current_thread().name.startswith("AsyncCheckpointExecutor")
    if is_saving and automatic_names.get() is None:
        automatic_names.set(_names_under("async_save"))


def name_callbacks(future: Any, name: str) -> None:
    """`name` must be equal on all ranks. Inside a callback, the callback's next name is used."""
    names = automatic_names.get()
    _names_of[future] = _names_under(name if names is None else next(names))


def _with_names(add_callback: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def add(future: Any, callback: Callable[[Any], Any]) -> Any:
        if future not in _names_of:
            return add_callback(future, callback)
        name = next(_names_of[future])

        def run(ended: Any) -> Any:
            token = automatic_names.set(_names_under(name))
            try:
                return callback(ended)
            finally:
                automatic_names.reset(token)

        following = add_callback(future, run)
        if following is not None:
            _names_of[following] = _names_under(f"{name}>")
        return following

    return add


# PyTorch makes the futures that then() returns, so a subclass could not reach their callbacks.
for _method in "then", "add_done_callback":
    setattr(torch._C.Future, _method, _with_names(getattr(torch._C.Future, _method)))
