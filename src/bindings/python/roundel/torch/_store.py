"""The key-value store that torch.distributed wants. Only groups of other back ends use it."""

import functools
import os
import socket
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from roundel.context import Context

_LOOPBACK = "127.0.0.1"
_TIMEOUT = timedelta(minutes=5)


class LazyStore(dist.Store):
    """A TCPStore on rank 0, to which other ranks connect at their first use of it.

    So a job whose hosts cannot resolve each other's names runs, unless it makes a Gloo group.
    """

    def __init__(self, context: Context) -> None:
        super().__init__()
        is_local = context.nodes == 1
        self._host = os.environ.setdefault(
            "MASTER_ADDR", _LOOPBACK if is_local else context.host_name(0)
        )
        if is_local:
            self._host = _LOOPBACK
        self._port = 0
        if context.rank == 0:
            listener = socket.create_server((_LOOPBACK if is_local else "", 0))
            self._port = listener.getsockname()[1]
            self._client = dist.TCPStore(
                _LOOPBACK,
                self._port,
                is_master=True,
                timeout=_TIMEOUT,
                wait_for_workers=False,
                master_listen_fd=listener.detach(),
            )
        port = torch.tensor([self._port], device="cpu")
        self._port = int(context.broadcast(port, 0, name="the store's port"))

    @functools.cached_property
    def _client(self) -> Any:
        return dist.TCPStore(self._host, self._port, timeout=_TIMEOUT)

    def set(self, key: str, value: bytes) -> None:
        self._client.set(key, value)

    def get(self, key: str) -> Any:
        return self._client.get(key)

    def add(self, key: str, amount: int) -> Any:
        return self._client.add(key, amount)

    def compare_set(self, key: str, expected: bytes, desired: bytes) -> Any:
        return self._client.compare_set(key, expected, desired)

    def delete_key(self, key: str) -> Any:
        return self._client.delete_key(key)

    def num_keys(self) -> Any:
        return self._client.num_keys()

    def check(self, keys: list[str]) -> Any:
        return self._client.check(keys)

    def wait(self, keys: list[str], timeout: timedelta = _TIMEOUT) -> None:
        self._client.wait(keys, timeout)

    def clone(self) -> Any:
        return self._client.clone()
