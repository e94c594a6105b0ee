"""roundel.Context on NumPy arrays and through DLPack. Run it on 3 ranks."""

import gc
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import unittest
import weakref

import numpy as np
import roundel
from jobs import main_on_every_rank
from numpy.testing import assert_array_equal

context = roundel.Context()
rank, size = context.rank, context.size
RANK_SUM = size * (size - 1) // 2


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack_device__, self.array = array.__dlpack_device__, array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Collectives(unittest.TestCase):
    def test_every_type_is_summed(self):
        integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
        for dtype in [*integers, "float16", "float32", "float64"]:
            values = (np.arange(6).reshape(2, 3) + rank).astype(dtype)
            self.assertIs(context.allreduce(values), values)
            assert_array_equal(values, np.arange(6).reshape(2, 3) * size + RANK_SUM)
        assert_array_equal(context.allreduce(np.array([rank == 1, False]), "max"), [True, False])

    def test_reductions_and_scales(self):
        def reduced(op, **options):
            return context.allreduce(np.array(rank + 1.0), op, **options)

        self.assertEqual([reduced(op) for op in ("average", "min", "max", "product")], [2, 1, 3, 6])
        self.assertEqual(reduced("sum", prescale=2, postscale=0.25), 3)
        self.assertEqual(reduced("weighted_average", weight=float(rank == 2)), 3)

    def test_an_output_leaves_the_input_alone(self):
        values, out = np.ones(5), np.empty(5)
        values.flags.writeable = False
        self.assertIs(context.allreduce(values, out=out), out)
        assert_array_equal([values, out], [[1] * 5, [size] * 5])

    def test_names_match_in_any_order(self):
        arrays = {name: np.full(3, value) for value, name in enumerate("abc")}
        names = [*"abc"[rank:], *"abc"[:rank]]
        for work in [context.allreduce_async(arrays[name], name=name) for name in names]:
            work.wait()
        assert_array_equal([array[0] for array in arrays.values()], [0, size, 2 * size])

    def test_a_group_and_sparse_rows(self):
        first, second = context.allreduce_group([np.ones(2), np.ones((2, 2))])
        self.assertEqual((first.sum(), second.sum()), (2 * size, 4 * size))
        indices, values = context.allreduce_sparse([rank, 9], np.ones((2, 2)))
        self.assertEqual(indices, [0, 1, 2, 9])
        assert_array_equal(values[:, 0], [1, 1, 1, size])

    def test_rows(self):
        work = context.allgather_async(np.full((rank, 2), rank))
        assert_array_equal(work.wait()[:, 0], [1, 2, 2])
        self.assertEqual(work.splits, [0, 1, 2])
        share = context.reduce_scatter(np.arange(4.0))
        assert_array_equal(share, [[0, 3], [6], [9]][rank])
        received = context.alltoall(np.full(3, rank), [0, 1, 2])
        assert_array_equal(received, np.repeat(range(size), rank))

    def test_calls_with_a_root(self):
        assert_array_equal(context.broadcast(np.full(2, rank), 2), [2, 2])
        assert_array_equal(context.reduce(np.ones(1), 1), [size if rank == 1 else 1])
        assert_array_equal(context.gather(np.array([rank]), 1), range(size) if rank == 1 else [])
        whole = np.arange(2.0 * size) if rank == 2 else None
        assert_array_equal(context.scatter(whole, 2, out=np.empty(2)), [2 * rank, 2 * rank + 1])

    def test_a_ring_of_messages(self):
        sent = context.send_async(np.full(4, rank), (rank + 1) % size, tag=7)
        received = np.empty(4, dtype=int)
        self.assertEqual(context.recv(received, tag=7), (rank - 1) % size)
        sent.wait()
        assert_array_equal(received, [(rank - 1) % size] * 4)

    def test_subsets(self):
        pair = context.subset([2, 0])
        self.assertEqual(pair is None, rank == 1)
        if pair:
            with pair, context.subset([0, 2], by_members=True) as again:
                assert_array_equal(pair.allgather(np.array([rank])), [2, 0])
                assert_array_equal(again.allgather(np.array([rank])), [0, 2])

    def test_a_joined_rank_is_left_out(self):
        if rank != 0:
            self.assertEqual(context.allreduce(np.array(float(rank)), "average"), 1.5)
        self.assertIn(context.join(), [1, 2])

    def test_memory_of_the_library_outlives_its_first_array(self):
        part = context.zeros((100, 3), np.float32)[50:]
        gc.collect()
        part += rank
        assert_array_equal(context.allreduce(part), np.full((50, 3), RANK_SUM))

    def test_a_timeline_starts_and_stops(self):
        with tempfile.NamedTemporaryFile() as file:
            context.start_timeline(file.name)
            context.allreduce(np.ones(1), name="inside")
            context.stop_timeline()
            context.allreduce(np.ones(1), name="outside")
            if rank == 0:
                with open(file.name) as written:
                    text = json.dumps(json.load(written))
                self.assertEqual(("inside" in text, "outside" in text), (True, False))


class DLPack(unittest.TestCase):
    def test_in_place_and_into_new_rows(self):
        array = np.arange(12, dtype=np.float32).reshape(4, 3)
        context.allreduce(OnlyDLPack(array[2:]))
        assert_array_equal(array[1:3, 0], [3, 6 * size])
        assert_array_equal(context.allgather(OnlyDLPack(np.array([rank]))), range(size))

    def test_strides_and_types_are_checked(self):
        with self.assertRaisesRegex(ValueError, '"w".*not contiguous'):
            context.allreduce(OnlyDLPack(np.ones((3, 3)).T), name="w")
        with self.assertRaisesRegex(ValueError, "holds complex128"):
            context.allreduce(OnlyDLPack(np.ones(3, dtype=complex)))
        with self.assertRaisesRegex(ValueError, "read-?only"):
            context.allreduce(OnlyDLPack(np.frombuffer(b"12345678")))


class Mistakes(unittest.TestCase):
    def test_a_wrong_tensor_is_named(self):
        for tensor, cause in [
            ([1, 2], "is a list"),
            (np.ones((4, 4))[:, 1], "is not contiguous"),
            (np.ones(2, dtype=complex), "holds complex128"),
            (np.ones(2, dtype=">f4"), "holds >f4"),
            (np.array([None]), "holds object"),
            (np.frombuffer(b"12345678"), "is read-only"),
        ]:
            with self.assertRaisesRegex(roundel.UsageError, f'allreduce "w": its tensor {cause}'):
                context.allreduce(tensor, name="w")

    def test_wrong_arguments(self):
        for call, cause in [
            (lambda: context.allreduce(np.ones(1), "mean"), "must be one of sum, average"),
            (lambda: context.allreduce(np.ones(1), name="a\0b"), "without nulls"),
            (lambda: context.allreduce(np.ones(1), out=np.ones(2)), r"shape \[2\]"),
            (lambda: context.broadcast(np.ones(1), 2**32), "out of range"),
            (lambda: context.broadcast(np.ones(1), size), "^unnamed broadcast: the root is 3"),
        ]:
            self.assertRaisesRegex(roundel.UsageError, cause, call)

    def test_a_mismatch_names_ranks_and_shapes_and_the_context_goes_on(self):
        with self.assertRaisesRegex(roundel.MismatchError, r'(?s)"w"(?=.*\[3\])(?=.*rank 2)'):
            context.allreduce(np.ones(3 if rank == 2 else 4), name="w")
        self.assertEqual(context.allreduce(np.array(1)), size)


def communicate_in_a_worker():
    try:
        context.barrier()
    except roundel.UsageError:
        sys.exit(0 if context.rank == rank else 1)
    sys.exit(1)


class Waiting(unittest.TestCase):
    """Rank 0 starts an operation that the others join only after a barrier, so it must wait."""

    def late(self, action):
        values = np.ones(1000)
        if rank == 0:
            action(context.allreduce_async(values, name="late"))
        context.barrier(name="go")
        if rank != 0:
            context.allreduce(values, name="late")
        context.barrier()
        assert_array_equal(values, [size] * 1000)

    def test_a_timeout_leaves_the_operation_going(self):
        def action(work):
            self.assertRaises(TimeoutError, work.wait, 0.05)
            self.assertFalse(work.done())

        self.late(action)

    def test_ctrl_c_ends_a_wait_while_other_threads_run(self):
        def action(work):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            self.assertRaises(KeyboardInterrupt, work.wait)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.late(action)

    def test_a_dropped_tensor_lives_until_its_work_ends(self):
        values = np.ones(1000)
        alive = weakref.ref(values)
        if rank == 0:
            context.allreduce_async(values, name="dropped")
            del values
            gc.collect()
            self.assertIsNotNone(alive())
        context.barrier()
        if rank != 0:
            self.assertEqual(context.allreduce(values, name="dropped")[0], size)
            del values
        context.barrier()
        context.barrier()
        self.assertIsNone(alive())

    def test_a_forked_worker_cannot_disturb_its_rank(self):
        def action(_work):
            worker = multiprocessing.get_context("fork").Process(target=communicate_in_a_worker)
            worker.start()
            worker.join()
            self.assertEqual(worker.exitcode, 0)

        self.late(action)


if __name__ == "__main__":
    main_on_every_rank(rank)
