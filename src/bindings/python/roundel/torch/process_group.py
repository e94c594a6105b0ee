"""torch.distributed's collectives, each in terms of a roundel.Context."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from roundel.context import Context
from roundel.errors import MismatchError, UsageError
from roundel.torch._callbacks import is_in_callback, name_checkpoint_thread
from roundel.torch._tensors import allreduce_sparse, wire_format
from roundel.torch._work import FutureThread, Step, TorchWork
from roundel.work import RowsWork, Work

BACKEND = "roundel"

_REDUCTIONS = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.PREMUL_SUM: "sum",
    dist.ReduceOp.AVG: "average",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.PRODUCT: "product",
}
_BITWISE = {
    dist.ReduceOp.BAND: torch.bitwise_and,
    dist.ReduceOp.BOR: torch.bitwise_or,
    dist.ReduceOp.BXOR: torch.bitwise_xor,
}


def _reduction(opts: Any) -> tuple[str, float]:
    """Returns the library's name for the reduction, and the factor for each input."""
    op = getattr(opts, "reduceOp", opts)
    kind = dist.ReduceOp.SUM if op is None else getattr(op, "op", op)
    if kind not in _REDUCTIONS:
        raise UsageError(f"{kind} works only in all_reduce")
    factor = float(op.__getstate__()[1]) if kind == dist.ReduceOp.PREMUL_SUM else 1
    return _REDUCTIONS[kind], factor


def _copy_back(target: Tensor, temporary: Tensor) -> None:
    if temporary.is_cuda:
        # PyTorch would otherwise reuse the memory on the stream that allocated it, before the copy.
        temporary.record_stream(torch.cuda.current_stream(temporary.device))
    target.copy_(temporary.view(target.shape))


def _writable(tensor: Tensor, steps: list[Step]) -> Tensor:
    """Returns the tensor if it is contiguous, and otherwise a copy that a step writes back."""
    if tensor.layout is not torch.strided or tensor.is_contiguous():
        return tensor
    copy = tensor.detach().contiguous()
    steps.append(lambda: _copy_back(tensor, copy))
    return copy


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _scatter_rows(call: str, work: RowsWork, outputs: Sequence[Tensor], row: int = 1) -> Step:
    """Returns the step that copies each rank's rows, of `row` elements, into its own output."""

    def step() -> None:
        parts = work.wait().view(-1).split(_require_sizes(call, work, outputs, row))
        for output, part in zip(outputs, parts, strict=True):
            output.copy_(part.view(output.shape))

    return step


def _require_sizes(call: str, work: RowsWork, outputs: Sequence[Tensor], row: int) -> list[int]:
    sent, room = [rows * row for rows in work.splits], [output.numel() for output in outputs]
    if sent != room:
        raise MismatchError(f"{call}: the ranks sent {sent} elements, but its outputs hold {room}")
    return sent


class ProcessGroupRoundel(dist.ProcessGroup):
    """PyTorch calls these methods from Python and from C++. Operations match by their order."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.rank, context.size)
        self.context = context
        self._futures = FutureThread()
        self._number = 0
        self._description = ""

    def _work(self, works: Sequence[Work[Any]], outputs: Any, steps: list[Step]) -> TorchWork:
        # The numbers repeat, so that the names made from them stay in the response cache.
        self._number = (self._number + (not is_in_callback())) % 1024
        return TorchWork(works, outputs, steps, self._futures, self._number)

    def _by_rank(self, call: str, whole: Tensor, part: Tensor) -> Tensor:
        """Views `whole` as one `part` for each rank, so that a mismatch names the real shapes."""
        if whole.numel() != self.context.size * part.numel():
            raise UsageError(
                f"{call}: a tensor of shape {tuple(whole.shape)} does not hold one of shape "
                f"{tuple(part.shape)} for each of {self.context.size} ranks"
            )
        return whole.detach().view(self.context.size, *part.shape)

    def _require_one_a_rank(self, call: str, tensors: Sequence[Tensor], like: Tensor) -> None:
        if len(tensors) != self.context.size:
            raise UsageError(f"{call}: it has {len(tensors)} tensors for {self.context.size} ranks")
        for index, tensor in enumerate(tensors):
            if (tensor.dtype, tensor.device) != (like.dtype, like.device):
                raise UsageError(
                    f"{call}: tensor {index} of its list is {tensor.dtype} on {tensor.device}, "
                    f"but the other is {like.dtype} on {like.device}"
                )

    def allreduce(self, tensors: Sequence[Tensor] | Tensor, opts: Any = None) -> TorchWork:
        steps: list[Step] = []
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        return self._work([self._allreduce(t, opts, steps) for t in tensors], tensors, steps)

    def _allreduce(self, tensor: Tensor, opts: Any, steps: list[Step]) -> Work[Any]:
        if combine := _BITWISE.get(getattr(getattr(opts, "reduceOp", None), "op", None)):
            if tensor.is_floating_point():
                raise UsageError(f"allreduce: a bitwise reduction cannot take {tensor.dtype}")
            all_ = self.context.allgather_async(tensor.contiguous()[None])
            steps.append(lambda: tensor.copy_(functools.reduce(combine, all_.wait())))
            return all_
        op, factor = _reduction(opts)
        if tensor.is_sparse:
            work, result = allreduce_sparse(self.context, tensor, op)
            steps.append(lambda: tensor.copy_(result() * factor))
            return work
        return self.context.allreduce_async(
            _writable(tensor, steps), op, prescale=factor, compression=wire_format(tensor, op)
        )

    def reduce(self, tensors: Sequence[Tensor], opts: Any) -> TorchWork:
        steps: list[Step] = []
        (op, factor), root = _reduction(opts), opts.rootRank
        start = self.context.reduce_async
        works = [start(_writable(t, steps), root, op, prescale=factor) for t in tensors]
        return self._work(works, tensors, steps)

    def broadcast(self, tensors: Sequence[Tensor] | Tensor, opts: Any = 0) -> TorchWork:
        name_checkpoint_thread()
        steps: list[Step] = []
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        root = getattr(opts, "rootRank", opts)
        works = [self.context.broadcast_async(_writable(t, steps), root) for t in tensors]
        return self._work(works, tensors, steps)

    def allgather(
        self, output_lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None
    ) -> TorchWork:
        name_checkpoint_thread()
        works, steps = [], []
        for outputs, tensor in zip(output_lists, inputs, strict=True):
            self._require_one_a_rank("all_gather", outputs, tensor)
            is_even = all(output.shape == outputs[0].shape for output in outputs)
            rows = tensor.detach().contiguous()[None] if is_even else _flat([tensor])
            works.append(self.context.allgather_async(rows))
            row = tensor.numel() if is_even else 1
            steps.append(_scatter_rows("all_gather", works[-1], outputs, row))
        return self._work(works, [t for outputs in output_lists for t in outputs], steps)

    def allgather_coalesced(
        self, output_lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None
    ) -> TorchWork:
        return self.allgather(list(zip(*output_lists, strict=True)), inputs)

    def all_gather_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> TorchWork:
        steps: list[Step] = []
        works = []
        for output, tensor in zip(outputs, inputs, strict=True):
            target = self._by_rank("all_gather", _writable(output, steps), tensor)
            works.append(self.context.allgather_async(tensor.contiguous()[None], out=target))
        return self._work(works, outputs, steps)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> TorchWork:
        return self.all_gather_single_coalesced([output], [tensor])

    def gather(
        self, output_lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any
    ) -> TorchWork:
        name_checkpoint_thread()
        (tensor,) = inputs
        outputs = output_lists[0] if opts.rootRank == self.context.rank else []
        if outputs:
            self._require_one_a_rank("gather", outputs, tensor)
        work = self.context.gather_async(tensor.detach().contiguous()[None], opts.rootRank)
        steps = [_scatter_rows("gather", work, outputs, tensor.numel())] if outputs else []
        return self._work([work], outputs, steps)

    def scatter(
        self, outputs: Sequence[Tensor], input_lists: Sequence[Sequence[Tensor]], opts: Any
    ) -> TorchWork:
        name_checkpoint_thread()
        steps: list[Step] = []
        (output,), whole = outputs, None
        if opts.rootRank == self.context.rank:
            self._require_one_a_rank("scatter", input_lists[0], output)
            if any(tensor.numel() != output.numel() for tensor in input_lists[0]):
                shapes = [tuple(tensor.shape) for tensor in input_lists[0]]
                raise UsageError(f"scatter: {shapes} must all be {tuple(output.shape)}")
            whole = _flat(input_lists[0])
        work = self.context.scatter_async(whole, opts.rootRank, out=_writable(output, steps))
        return self._work([work], outputs, steps)

    def reduce_scatter(
        self, outputs: Sequence[Tensor], input_lists: Sequence[Sequence[Tensor]], opts: Any = None
    ) -> TorchWork:
        (output,), (inputs,) = outputs, input_lists
        self._require_one_a_rank("reduce_scatter", inputs, output)
        if all(tensor.numel() == inputs[0].numel() for tensor in inputs):
            return self.reduce_scatter_single(output, _flat(inputs), opts)
        op, factor = _reduction(opts)
        works = [
            self.context.reduce_async(_flat([tensor]), root, op, prescale=factor)
            for root, tensor in enumerate(inputs)
        ]
        mine = works[self.context.rank]
        return self._work(works, outputs, [lambda: _copy_back(output, mine.wait())])

    def reduce_scatter_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> TorchWork:
        steps: list[Step] = []
        op, factor = _reduction(opts)
        works = [
            self.context.reduce_scatter_async(
                self._by_rank("reduce_scatter", tensor.contiguous(), output),
                op,
                out=_writable(output, steps).detach()[None],
                prescale=factor,
                compression=wire_format(tensor, op),
            )
            for output, tensor in zip(outputs, inputs, strict=True)
        ]
        return self._work(works, outputs, steps)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> TorchWork:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def alltoall(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> TorchWork:
        self._require_one_a_rank("all_to_all", inputs, outputs[0])
        self._require_one_a_rank("all_to_all", outputs, inputs[0])
        work = self.context.alltoall_async(_flat(inputs), [tensor.numel() for tensor in inputs])
        return self._work([work], outputs, [_scatter_rows("all_to_all", work, outputs)])

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_splits: Sequence[int],
        input_splits: Sequence[int],
        opts: Any = None,
    ) -> TorchWork:
        steps: list[Step] = []
        target, size = _writable(output, steps), self.context.size
        parts = target.split(list(output_splits)) if output_splits else target.tensor_split(size)
        work = self.context.alltoall_async(tensor.contiguous(), input_splits or None, out=target)
        row = tensor.shape[1:].numel()
        steps.append(lambda: _require_sizes("all_to_all_single", work, parts, row))
        return self._work([work], [output], steps)

    def barrier(self, opts: Any = None) -> TorchWork:
        name_checkpoint_thread()
        if self.context.gpu >= 0:  # Scripts rely on NCCL's barrier waiting for the GPU too.
            torch.cuda.current_stream(self.context.gpu).synchronize()
        return self._work([self.context.barrier_async()], [], [])

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    # Messages end in any order, so they cannot share the collectives' thread of futures.

    def send(self, tensors: Sequence[Tensor], destination: int, tag: int = 0) -> TorchWork:
        works = [self.context.send_async(t.contiguous(), destination, tag) for t in tensors]
        return TorchWork(works, tensors, [], None)

    def recv(self, tensors: Sequence[Tensor], source: int | None, tag: int = 0) -> TorchWork:
        steps: list[Step] = []
        works = [self.context.recv_async(_writable(t, steps), source, tag) for t in tensors]
        return TorchWork(works, tensors, steps, None)

    def recv_anysource(self, tensors: Sequence[Tensor], tag: int = 0) -> TorchWork:
        return self.recv(tensors, None, tag)

    allreduce_coalesced = allreduce
    # The names before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def shutdown(self) -> None:
        self.context.close()
        self._futures.stop()

    def abort(self) -> None:
        self.context.abort("the script aborted its process group")

    # PyTorch would keep these on a C++ back end, which this group does not have.

    supports_coalescing = supports_splitting = False

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), *([torch.device("cuda")] if self.context.gpu >= 0 else [])]

    def _get_backend(self, device: torch.device) -> "ProcessGroupRoundel":
        return self

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._futures.group

    def setGroupName(self, name: str) -> None:
        self._futures.group = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
