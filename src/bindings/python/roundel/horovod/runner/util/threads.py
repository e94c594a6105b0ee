"""The thread helper that Horovod's users and its test suite import."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any


def in_thread(
    target: Callable[..., object],
    args: tuple[Any, ...] = (),
    name: str | None = None,
    daemon: bool = True,
    silent: bool = False,
) -> threading.Thread:
    """Calls `target(*args)` on a new thread, and returns that. `silent` hides its exceptions."""
    if not isinstance(args, tuple):
        raise ValueError(f"args is a {type(args).__name__}, but must be a tuple")

    def call() -> None:
        with contextlib.suppress(*([Exception] if silent else [])):
            target(*args)

    thread = threading.Thread(target=call, name=name, daemon=daemon)
    thread.start()
    return thread
