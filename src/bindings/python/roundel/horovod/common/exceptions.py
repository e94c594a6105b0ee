"""Horovod's exceptions."""


class HorovodInternalError(RuntimeError):
    """A collective operation failed. Its `__cause__` is Roundel's own exception."""


class HostsUpdatedInterrupt(RuntimeError):
    """Makes `hvd.elastic.run` call its function again, without going back to the last commit."""

    def __init__(self, skip_sync: bool = False) -> None:
        super().__init__(skip_sync)
        self.skip_sync = skip_sync
