"""Reduces gradients while the backward pass is still running."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from roundel.horovod.common.exceptions import HorovodInternalError
from roundel.horovod.common.process_sets import ProcessSet
from roundel.horovod.torch import mpi_ops

Finish = Callable[[], None]


def in_memory_order(tensor: Tensor, parameter: Tensor) -> Tensor:
    """Permutes a tensor that is laid out like `parameter`, such as channels last, to contiguous."""
    if parameter.is_contiguous():
        return tensor
    return tensor.permute(sorted(range(parameter.dim()), key=lambda axis: -parameter.stride(axis)))


@dataclasses.dataclass
class Exchange:
    """How an optimizer's tensors are reduced."""

    compression: Any
    op: int
    predivide: float
    process_set: ProcessSet

    def start(self, name: str, tensors: Sequence[Tensor]) -> Finish:
        """Starts to reduce dense tensors. After the returned function, they hold the results."""
        pairs = [self.compression.compress(tensor.contiguous()) for tensor in tensors]
        how = None, name, self.op, 1 / self.predivide, self.predivide, self.process_set
        sent = [tensor for tensor, _ in pairs]
        if len(sent) == 1:
            handle = mpi_ops.allreduce_async_(sent[0], *how)
        else:
            handle = mpi_ops.grouped_allreduce_async_(sent, *how)

        def finish() -> None:
            mpi_ops.synchronize(handle)
            for tensor, (reduced, ctx) in zip(tensors, pairs, strict=True):
                result = self.compression.decompress(reduced, ctx)
                if result is not tensor:
                    tensor.data.copy_(result)

        return finish


class _Group:
    """Parameters whose gradients travel together, once all have had their last pass."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        self.ready = 0


def _remove_hooks(hooks: list[Any]) -> None:
    for hook in hooks:
        hook.remove()


class Reducer:
    """Counts each parameter's backward passes, and starts its reduction after the last."""

    def __init__(
        self, exchange: Exchange, names: dict[Tensor, str], passes: int, sparse_as_dense: bool
    ) -> None:
        self.passes_per_step = passes
        self._exchange, self._names, self._sparse_as_dense = exchange, names, sparse_as_dense
        self._groups: list[_Group] = []
        # These three are keyed by a parameter's id, because hashing a tensor runs Python code.
        self._group_of: dict[int, _Group] = {}
        self._passes: dict[int, int] = {}
        self._sparse: set[int] = set()
        self._started: dict[_Group, list[Finish]] = {}
        self._hooks: list[Any] = []
        # A model may outlive its optimizer, and must then stop sending gradients.
        weakref.finalize(self, _remove_hooks, self._hooks)

    @property
    def is_pending(self) -> bool:
        """Says whether a backward pass has run since the last wait()."""
        return bool(self._passes)

    def watch(self, parameters: Iterable[Tensor]) -> None:
        """Makes one group of those parameters that are trained and are in no group yet."""
        group = _Group([p for p in parameters if p.requires_grad and id(p) not in self._group_of])
        if not group.parameters:
            return
        self._groups.append(group)
        reference = weakref.ref(self)

        def hook(parameter: Tensor) -> None:
            if reducer := reference():
                reducer._count_pass(parameter)

        for parameter in group.parameters:
            self._group_of[id(parameter)] = group
            self._hooks.append(parameter.register_post_accumulate_grad_hook(hook))

    def watch_each(self, parameters: Iterable[Tensor]) -> None:
        for parameter in parameters:
            if id(parameter) not in self._group_of:
                self.watch([parameter])

    def _count_pass(self, parameter: Tensor) -> None:
        group, passes = self._group_of[id(parameter)], self._passes.get(id(parameter), 0) + 1
        if passes > self.passes_per_step:
            raise AssertionError(
                f'"{self._names[parameter]}" got a gradient from {passes} backward passes before '
                f"step(), but backward_passes_per_step is {self.passes_per_step}. Raise it to "
                "accumulate gradients."
            )
        self._passes[id(parameter)] = passes
        if passes == self.passes_per_step:
            group.ready += 1
            if group.ready == len(group.parameters):
                self._start(group)

    def _start(self, group: _Group) -> None:
        steps: list[Finish] = []
        dense = []
        for parameter in group.parameters:
            if parameter.grad is None:
                zeros = torch.zeros_like(parameter)
                parameter.grad = zeros.to_sparse(1) if id(parameter) in self._sparse else zeros
            if parameter.grad.is_sparse:
                self._sparse.add(id(parameter))
                steps.append(self._start_sparse(parameter))
            else:
                dense.append(in_memory_order(parameter.grad, parameter))
        if dense:
            steps.append(self._exchange.start(self._names[group.parameters[0]], dense))
        self._started[group] = steps

    def _start_sparse(self, parameter: Tensor) -> Finish:
        name, exchange = self._names[parameter], self._exchange
        if len(self._group_of[id(parameter)].parameters) > 1:
            name += "[sparse]"  # The group's dense gradients may have this parameter's name.
        if not self._sparse_as_dense:
            how = name, exchange.op, exchange.process_set
            result = mpi_ops.sparse_allreduce_async(parameter.grad, *how)
            return lambda: setattr(parameter, "grad", result())
        dense = parameter.grad.to_dense()
        wait = exchange.start(name, [dense])

        def finish() -> None:
            wait()
            parameter.grad = dense.to_sparse(parameter.grad.sparse_dim())

        return finish

    def wait(self) -> None:
        """Also reduces the gradients that this rank did not compute, since others may have."""
        try:
            for group in self._groups:
                if group not in self._started:
                    self._start(group)
            while self._started:
                # Each group is dropped as it ends, so that its compressed copies are freed.
                for finish in self._started.pop(next(iter(self._started))):
                    finish()
        finally:
            self._forget()

    def reset(self) -> None:
        """Drops a step that is under way, once the library has finished with its gradients."""
        if self._started:
            with contextlib.suppress(HorovodInternalError):
                self.wait()
        self._forget()

    def _forget(self) -> None:
        self._started.clear()
        self._passes.clear()
        for group in self._groups:
            group.ready = 0
