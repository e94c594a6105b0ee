"""The integers that stand for operations in flight."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from roundel.context import Context
from roundel.errors import Error, MismatchError, UsageError
from roundel.horovod.common.exceptions import HorovodInternalError

_SECONDS_FOR_THE_REST = 1


class Operation(Protocol):
    def wait(self, timeout: float | None = None) -> Any: ...

    def done(self) -> bool: ...


class Combined:
    """Several operations, and a function that makes one result of theirs."""

    def __init__(self, parts: Sequence[Operation], finish: Callable[[list[Any]], Any]) -> None:
        self._parts, self._finish = parts, finish

    def wait(self, timeout: float | None = None) -> Any:
        try:
            results = [part.wait(timeout) for part in self._parts]
        except MismatchError:
            # The other parts' names must be free for a retry, but those parts may never match.
            with contextlib.suppress(TimeoutError):
                for part in self._parts:
                    with contextlib.suppress(Error):
                        part.wait(_SECONDS_FOR_THE_REST)
            raise
        return self._finish(results)

    def done(self) -> bool:
        return all(part.done() for part in self._parts)


_operations: dict[int, Operation] = {}
_numbers = itertools.count(1)
# These names were submitted since the last wait. The library frees a name as soon as its operation
# ends, so without this record a name that is used twice would be refused only some of the time.
_fresh_names: set[tuple[Context, str]] = set()


def submit(
    start: Callable[..., Operation], context: Context, name: str | None, *arguments: Any
) -> int:
    """Calls `start(context, name, *arguments)`, and returns a handle for its operation."""
    if name and (context, name) in _fresh_names:
        raise UsageError(
            f'an operation named "{name}" is in flight. Synchronize it, or rename one.'
        )
    try:
        operation = start(context, name or None, *arguments)
    except UsageError:
        raise
    except Error as error:
        raise HorovodInternalError(error) from error
    if name:
        _fresh_names.add((context, name))
    handle = next(_numbers)
    _operations[handle] = operation
    return handle


def synchronize(handle: int) -> Any:
    """Waits for an operation and returns its result, or None if the handle was used up."""
    operation = _operations.pop(handle, None)
    if operation is None:
        return None
    _fresh_names.clear()
    try:
        return operation.wait()
    except Error as error:
        raise HorovodInternalError(error) from error


def poll(handle: int) -> bool:
    """Returns whether synchronize() would return at once."""
    if handle not in _operations:
        raise ValueError(f"the handle {handle!r} does not exist, or has been synchronized")
    if done := _operations[handle].done():
        _fresh_names.clear()
    return done


def forget_all() -> None:
    _operations.clear()
    _fresh_names.clear()
