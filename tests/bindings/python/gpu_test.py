"""roundel.Context on GPU memory, real or the double's. It needs only NumPy, and 2 ranks or more."""

import gc
import sys
import types
import unittest
import weakref
from unittest import mock

import numpy as np
import roundel
from cuda_arrays import Array, Memory, Stream, cuda
from jobs import main_on_every_rank
from numpy.testing import assert_array_equal

context = roundel.Context(device="cuda")
rank, size = context.rank, context.size
RANK_SUM = size * (size - 1) // 2
cuda("SetDevice", context.gpu)
stream, other_stream = Stream(), Stream()
read = other_stream.read


def on_gpu(values, dtype="float32"):
    return Array(np.asarray(values, dtype), stream, context.gpu)


def settle():
    """The package lets go of ended work at its next operation."""
    cuda("DeviceSynchronize")
    context.barrier()
    context.barrier()
    gc.collect()


class ThroughDLPack(unittest.TestCase):
    """Every input is still being written on the producer's stream when it is submitted."""

    def test_allreduce(self):
        for dtype in ("uint8", "int64", "float16", "float32", "float64"):
            values = on_gpu([[rank, 1], [2, 3]], dtype)
            self.assertIs(context.allreduce(values), values)
            assert_array_equal(read(values), [[RANK_SUM, size], [2 * size, 3 * size]])
        out = context.allreduce(on_gpu([rank]), "max", out=on_gpu([-1]))
        assert_array_equal(read(out), [size - 1])
        group = context.allreduce_group([on_gpu([rank]), on_gpu([1, 2])])
        self.assertEqual([read(one).tolist() for one in group], [[RANK_SUM], [size, 2 * size]])

    def test_collectives_with_a_root(self):
        assert_array_equal(read(context.broadcast(on_gpu([rank]), 1)), [1])
        assert_array_equal(
            read(context.reduce(on_gpu([rank + 1]), 0)), [rank + 1 if rank else RANK_SUM + size]
        )
        whole = on_gpu(range(size)) if rank == 0 else None
        assert_array_equal(read(context.scatter(whole, 0, out=on_gpu([-1]))), [rank])
        assert_array_equal(read(context.gather(on_gpu([rank]), 1)), range(size * (rank == 1)))

    def test_results_that_the_library_allocates(self):
        work = context.allgather_async(on_gpu([rank] * (rank + 1)))
        gathered = work.wait()
        self.assertEqual(work.splits, list(range(1, size + 1)))
        del work
        settle()
        assert_array_equal(read(context.reduce_scatter(on_gpu(range(size)))), [rank * size])
        assert_array_equal(read(context.alltoall(on_gpu([rank] * size))), range(size))
        indices, rows = context.allreduce_sparse([7], on_gpu([[rank, 1]]))
        self.assertEqual((indices, read(rows).tolist()), ([7], [[RANK_SUM, size]]))
        # The first result has outlived its work and later allocations, and can be an input.
        expected = np.repeat(range(size), range(1, size + 1))
        assert_array_equal(read(context.allreduce(gathered)), size * expected)

    def test_send_and_recv(self):
        before, received = (rank - 1) % size, on_gpu([-1, -1])
        if rank % 2 == 0:
            context.send(on_gpu([rank, 5]), (rank + 1) % size)
        self.assertEqual(context.recv(received, before), before)
        if rank % 2 == 1:
            context.send(on_gpu([rank, 5]), (rank + 1) % size)
        assert_array_equal(read(received), [before, 5])

    def test_zeros(self):
        zeros = context.zeros((2, 3), "float32", on_gpu=True)
        assert_array_equal(read(zeros), np.zeros((2, 3)))
        context.allreduce(on_gpu(np.ones((2, 3))), out=zeros)
        assert_array_equal(read(context.allreduce(zeros)), np.full((2, 3), size * size))

    def test_a_wrong_gpu_or_a_mixture_of_memories_is_refused(self):
        values = on_gpu([1])
        with self.assertRaises(roundel.UsageError):
            context.allreduce(values, out=np.zeros(1, "float32"))
        values.gpu += 1
        with self.assertRaisesRegex(roundel.UsageError, f'"w".* on GPU {values.gpu}, but this'):
            context.allreduce(values, name="w")

    def test_a_tensor_lives_as_long_as_work_that_nobody_holds(self):
        values, out = on_gpu([rank]), on_gpu([-1])
        alive = weakref.ref(values)
        if rank == 0:
            context.allreduce_async(values, out=out, name="abandoned")
            del values
        context.barrier()
        gc.collect()
        self.assertIsNotNone(alive())
        context.barrier()
        if rank != 0:
            context.allreduce(values, out=out, name="abandoned")
            del values
        context.allreduce(on_gpu([0]))
        settle()
        self.assertIsNone(alive())
        assert_array_equal(read(out), [RANK_SUM])


class Tensor(Memory):
    """What the package reads of a CUDA tensor of PyTorch."""

    layout, is_cpu, is_cuda = "strided", False, True

    def is_contiguous(self):
        return True

    def get_device(self):
        return self.gpu

    def data_ptr(self):
        return self.address


class LikePyTorch(unittest.TestCase):
    """An operation follows the current stream, and it is a stream that waits for it."""

    def setUp(self):
        self.current = stream
        torch = types.SimpleNamespace(Tensor=Tensor, strided="strided")
        torch.cuda = types.SimpleNamespace(current_stream=lambda _gpu: self.current)
        patch = mock.patch.dict(sys.modules, torch=torch)
        patch.start()
        self.addCleanup(patch.stop)

    def tensor(self, values, gpu=context.gpu):
        return Tensor(np.asarray(values, "float32"), stream, gpu)

    def test_each_stream_that_waits_sees_the_result(self):
        for waiting in ([other_stream], [stream, other_stream]):
            self.current, values = stream, self.tensor([rank, 1])
            work = context.allreduce_async(values)
            for self.current in waiting:  # noqa: B020
                work.wait()
            assert_array_equal(read(values), [RANK_SUM, size])

    def test_a_tensor_outlives_a_wait_that_only_a_stream_has_made(self):
        values, out = self.tensor([rank]), self.tensor([-1])
        alive = weakref.ref(values)
        context.allreduce(values, out=out)
        del values
        gc.collect()
        self.assertIsNotNone(alive())
        assert_array_equal(stream.read(out), [RANK_SUM])
        settle()
        self.assertIsNone(alive())

    def test_a_wrong_gpu_is_refused(self):
        with self.assertRaisesRegex(roundel.UsageError, "but this rank's GPU is"):
            context.allreduce(self.tensor([1], context.gpu + 1))


if __name__ == "__main__":
    main_on_every_rank(rank)
