"""State that can be committed and restored, and the loop that `hvd.elastic.run` puts around it."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from roundel.errors import Error
from roundel.horovod.common.exceptions import HorovodInternalError, HostsUpdatedInterrupt

T = TypeVar("T")


class State:
    """The base of all states. A subclass defines save(), restore() and sync()."""

    def __init__(self, bcast_object: Callable[[Any], Any], get_rank: Callable[[], int]) -> None:
        self._bcast_object, self._rank = bcast_object, get_rank
        self._reset_callbacks: list[Callable[[], object]] = []

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], object]]) -> None:
        """Adds functions to call before the training function starts again."""
        self._reset_callbacks += callbacks

    def on_reset(self) -> None:
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def commit(self) -> None:
        """Makes the present values those that restore() goes back to."""
        self.save()
        self.check_host_updates()

    def check_host_updates(self) -> None:
        """Does nothing, because the hosts of an MPI job never change."""

    def save(self) -> None:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        """Gives every rank the state of rank 0."""
        raise NotImplementedError

    def reset(self) -> None:
        """A subclass may override this. It is called before the reset callbacks."""


class ObjectState(State):
    """Has each keyword argument as an attribute. The values must be picklable."""

    def __init__(
        self, bcast_object: Callable[[Any], Any], get_rank: Callable[[], int], **kwargs: Any
    ) -> None:
        super().__init__(bcast_object, get_rank)
        vars(self).update(kwargs)
        self._saved_state = kwargs

    def save(self) -> None:
        self._saved_state = {name: getattr(self, name) for name in self._saved_state}

    def restore(self) -> None:
        vars(self).update(self._saved_state)

    def sync(self) -> None:
        if self._saved_state:
            self._saved_state = self._bcast_object(self._saved_state)
            vars(self).update(self._saved_state)


def run(func: Callable[..., T]) -> Callable[..., T]:
    """Decorates a training function whose first argument is a State, which is synced first.

    If the function itself raises HorovodInternalError on all ranks, it starts again from the last
    commit. A failure of the job is passed on, since no rank can be replaced.
    """

    @functools.wraps(func)
    def train(state: State, *args: Any, **kwargs: Any) -> T:
        needs_sync = True
        while True:
            try:
                if needs_sync:
                    state.sync()
                return func(state, *args, **kwargs)
            except HorovodInternalError as error:
                if isinstance(error.__cause__, Error):
                    raise
                state.restore()
                needs_sync = True
            except HostsUpdatedInterrupt as interrupt:
                needs_sync = not interrupt.skip_sync
            state.on_reset()

    return train
