"""Horovod's PyTorch API on Roundel. Run it on 3 ranks."""

import copy
import json
import pickle
import tempfile
import unittest
import warnings
from pathlib import Path

import roundel.horovod.torch as hvd
import torch
from jobs import main_on_every_rank
from torch import nn
from torch.testing import assert_close

ends = hvd.ProcessSet([2, 0])
hvd.init(process_sets=[ends])
rank, size = hvd.rank(), hvd.size()
OWN_SHARE = slice(rank, None, size)


class Collectives(unittest.TestCase):
    def test_the_placement(self):
        hvd.init()
        found = hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()
        self.assertEqual(found, (rank, 3, 0, 1))
        self.assertTrue(hvd.is_homogeneous() and hvd.mpi_built() and not hvd.gloo_enabled())

    def test_reductions_of_scalars(self):
        expected = {hvd.Sum: 6, hvd.Average: 2, hvd.Min: 1, hvd.Max: 3, hvd.Product: 6}
        for dtype in torch.float32, torch.float16, torch.bfloat16, torch.int32:
            for op, value in expected.items():
                tensor = torch.tensor(rank + 1, dtype=dtype)
                assert_close(hvd.allreduce(tensor, op=op), torch.tensor(value, dtype=dtype))
                self.assertEqual(tensor.item(), rank + 1)
                self.assertIs(hvd.allreduce_(tensor, op=op), tensor)
                self.assertEqual(tensor.item(), value)

    def test_integers_round_towards_zero(self):
        large = 2**60 + 1
        tensor = torch.tensor([rank**2, -(rank**2), large])
        self.assertEqual(hvd.allreduce(tensor).tolist(), [1, -1, large])
        scales = {"op": hvd.Sum, "prescale_factor": 0.5, "postscale_factor": 1.5}
        self.assertEqual(hvd.allreduce(torch.tensor([3]), **scales).item(), 4)
        self.assertEqual(hvd.reducescatter(torch.tensor([3, 3, 3]), **scales).item(), 4)

    def test_a_group_may_mix_types(self):
        tensors = [torch.tensor([rank]), torch.tensor(rank / 2), torch.tensor([2 * rank])]
        self.assertEqual([t.item() for t in hvd.grouped_allreduce(tensors, name="g")], [1, 0.5, 2])

    def test_rows(self):
        self.assertEqual(hvd.allgather(torch.full([rank], rank)).tolist(), [1, 2, 2])
        share = hvd.reducescatter(torch.arange(4.0), op=hvd.Sum)
        self.assertEqual(share.tolist(), [[0, 3], [6], [9]][rank])
        rows, splits = hvd.alltoall(torch.full([4], rank), [0, 1, 2])
        self.assertEqual((rows.tolist(), splits.tolist()), (sorted([0, 1, 2] * rank), [rank] * 3))

    def test_handles(self):
        names = ["a", "b", "c"]
        handles = {
            n: hvd.allreduce_async(torch.ones(1), name=n) for n in names[rank:] + names[:rank]
        }
        with self.assertRaisesRegex(ValueError, '"a" is in flight'):
            hvd.allreduce_async(torch.ones(1), name="a")
        for handle in handles.values():
            self.assertIsInstance(handle, int)
            self.assertIsInstance(hvd.poll(handle), bool)
            self.assertEqual(hvd.synchronize(handle).item(), 1)
            self.assertIsNone(hvd.synchronize(handle))

    def test_wrong_calls_name_the_tensor(self):
        for call in hvd.allreduce, hvd.allgather, hvd.alltoall, hvd.reducescatter:
            for wrong in torch.ones(3, 3).T, [1.0], torch.eye(3).to_sparse():
                with self.assertRaisesRegex(ValueError, '"loss"'):
                    call(wrong, name="loss")
            with self.assertRaisesRegex(hvd.HorovodInternalError, '(?s)"loss".*rank 2'):
                call(torch.ones(3, 1 + rank // 2), name="loss")
            call(torch.ones(3), name="loss")

    def test_a_joined_rank_gives_zeros(self):
        if rank != 1:
            for op, value in (hvd.Average, 4), (hvd.Min, 0), (hvd.Max, 6), (hvd.Product, 0):
                for tensor in torch.tensor(6), torch.tensor(6.0):
                    self.assertEqual(hvd.allreduce(tensor, op=op).item(), value)
            for call in hvd.allgather, hvd.reducescatter, lambda t: hvd.broadcast(t, 0):
                with self.assertRaisesRegex(hvd.HorovodInternalError, "rank 1, which joined"):
                    call(torch.ones(3))
        self.assertIn(hvd.join(), (0, 2))

    def test_gradients(self):
        for call, expected in [
            (hvd.allreduce, 2),
            (lambda x: hvd.allreduce(x, op=hvd.Sum, compression=hvd.Compression.fp16), 6),
            (lambda x: hvd.grouped_allreduce([x, torch.tensor(1), x])[2], 2),
            (hvd.allgather, 2),
            (lambda x: hvd.broadcast(x, 1), 2 * (rank == 1)),
            (hvd.alltoall, [1, 2, 3]),
            (lambda x: hvd.alltoall(x, [1, 0, 1])[0], [1, 3, 0]),
            (hvd.reducescatter, [1, 2, 3]),
        ]:
            tensor = torch.ones(3, requires_grad=True)
            (call(tensor).sum() * (rank + 1)).backward()
            assert_close(tensor.grad, torch.ones(3) * torch.tensor(expected))

    def test_process_sets(self):
        self.assertEqual((ends.size(), ends.included()), (2, rank != 1))
        if rank == 1:
            with self.assertRaisesRegex(ValueError, "rank 1 is not a member"):
                hvd.barrier(ends)
        else:
            self.assertEqual(ends.rank(), rank // 2)
            self.assertEqual(hvd.allreduce(torch.tensor(rank), process_set=ends).item(), 1)
            self.assertEqual(hvd.broadcast_object(rank, 2, process_set=ends), 2)
        with self.assertRaisesRegex(ValueError, "already"):
            hvd.add_process_set([0, 2])
        added = hvd.add_process_set([1])
        self.assertEqual([hvd.remove_process_set(added) for _ in range(2)], [True, False])
        self.assertFalse(hvd.remove_process_set(hvd.global_process_set))

    def test_objects(self):
        self.assertEqual(hvd.broadcast_object({"a": 1} if rank == 1 else None, 1), {"a": 1})
        self.assertEqual(hvd.allgather_object("x" * rank, "texts"), ["", "x", "xx"])

    def test_the_timeline(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            hvd.start_timeline(str(path), mark_cycles=True)
            hvd.allreduce(torch.ones(1), name="traced")
            hvd.stop_timeline()
            if rank == 0:
                self.assertIn("traced", str(json.loads(path.read_text())))


def network(norm=nn.Identity):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 3, 2), norm(3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 1))


def batch(step):
    return torch.randn(6, 2, 3, 3, generator=torch.Generator().manual_seed(step))


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)


def distributed(model, make=sgd, **options):
    return hvd.DistributedOptimizer(make(model), model.named_parameters(), **options)


def backward(model, samples, scale=1.0):
    loss = model(samples).square().mean()
    (loss * scale).backward()
    return loss


def train(model, optimizer, mine=OWN_SHARE, passes=1, steps=3):
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    for step in range(steps):
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        for part in batch(step)[mine].chunk(passes):
            backward(model, part, 1 / passes)
        optimizer.step()
        scheduler.step()
    return model.state_dict()


def train_alone(model, make=sgd):
    return train(model, make(model), slice(None))


class Optimizers(unittest.TestCase):
    def test_three_ranks_equal_one_process(self):
        expected = train_alone(network())
        for options in [
            lambda _: {},
            lambda _: {"groups": 3, "gradient_predivide_factor": 2.0},
            lambda model: {"groups": [[model[0].weight, model[4].bias]]},
            lambda _: {"backward_passes_per_step": 2},
        ]:
            for layout in torch.contiguous_format, torch.channels_last:
                model = network().to(memory_format=layout)
                optimizer = distributed(model, **options(model))
                self.assertIsInstance(optimizer, torch.optim.SGD)
                passes = optimizer.backward_passes_per_step
                assert_close(train(model, optimizer, passes=passes), expected)
        model = network()
        found = train(model, distributed(model, compression=hvd.Compression.fp16))
        assert_close(found, expected, atol=1e-3, rtol=0)

    def test_a_gradient_that_one_rank_computes(self):
        for groups in None, 1:
            model = nn.ParameterList([torch.zeros(1), torch.zeros(1)])
            optimizer = distributed(model, groups=groups)
            (model[0] + model[1] * 3 if rank == 0 else model[0]).backward()
            optimizer.synchronize()
            self.assertEqual([parameter.grad.item() for parameter in model], [1, 1])

    def test_parameters_that_come_later(self):
        model, added = network(), nn.Parameter(torch.zeros(1))
        model[0].requires_grad_(False)
        optimizer = distributed(model)
        model[0].requires_grad_(True)
        assert_close(train(model, optimizer), train_alone(network()))
        optimizer.add_param_group({"params": [added]})
        (added * rank).backward()
        optimizer.synchronize()
        self.assertEqual(added.grad.item(), 1)

    def test_sparse_gradients(self):
        for as_dense in False, True:
            model = nn.Embedding(4, 1, sparse=True)
            optimizer = distributed(model, sparse_as_dense=as_dense)
            for users, expected in ((0, 1, 2), [1, 1, 1, 3]), ((1,), [0, 1, 0, 1]):
                optimizer.zero_grad()
                if rank in users:
                    (model(torch.tensor([rank, 3])).sum() * 3).backward()
                optimizer.synchronize()
                self.assertTrue(model.weight.grad.is_sparse)
                self.assertEqual(model.weight.grad.to_dense().flatten().tolist(), expected)

    def test_adasum_keeps_equal_updates_and_adds_orthogonal_ones(self):
        model = network()
        found = train(model, distributed(model, op=hvd.Adasum), slice(None))
        assert_close(found, train_alone(network()))
        model = nn.ParameterList([torch.zeros(3)])
        optimizer = distributed(model, op=hvd.Adasum)
        model[0][rank].backward()
        optimizer.step()
        assert_close(model[0].data, torch.full([3], -0.1))

    def test_every_rank_skips_a_step_that_overflows_on_one(self):
        alone = network()
        backward(alone, batch(1))
        sgd(alone).step()
        for by_hand in False, True:
            model, scaler = network(), torch.amp.GradScaler("cpu", init_scale=8)
            optimizer = distributed(model)
            for step in range(2):
                optimizer.zero_grad()
                loss = model(batch(step)[OWN_SHARE]).square().mean()
                scaler.scale(loss * (torch.inf if (rank, step) == (1, 0) else 1)).backward()
                with warnings.catch_warnings():
                    warnings.simplefilter("error")
                    if by_hand:
                        optimizer.synchronize()
                        scaler.unscale_(optimizer)
                        with optimizer.skip_synchronize():
                            scaler.step(optimizer)
                    else:
                        scaler.step(optimizer)
                scaler.update()
            self.assertEqual(scaler.get_scale(), 4)
            assert_close(model.state_dict(), alone.state_dict())

    def test_a_closure_and_a_scheduler_from_before(self):
        alone, model, steps = network(), network(), []
        backward(alone, batch(0))
        sgd(alone).step()
        plain = sgd(model)
        scheduler = torch.optim.lr_scheduler.StepLR(plain, 1, 0.5)
        optimizer = hvd.DistributedOptimizer(plain)
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.register_step_post_hook(lambda *_: steps.append(1))
        optimizer.step(lambda: backward(model, batch(0)[OWN_SHARE]))
        scheduler.step()
        assert_close(model.state_dict(), alone.state_dict())
        self.assertEqual(steps, [1])

    def test_misuse(self):
        model = network()
        with self.assertRaisesRegex(ValueError, "twice: w"):
            hvd.DistributedOptimizer(sgd(model), [("w", p) for p in model.parameters()])
        with self.assertRaisesRegex(ValueError, r"lacks.*\(1, 12\)"):
            hvd.DistributedOptimizer(sgd(model), model[0].named_parameters())
        optimizer = distributed(model)
        backward(model, batch(0))
        with self.assertRaisesRegex(AssertionError, "zero_grad"):
            optimizer.zero_grad()
        with self.assertRaisesRegex(AssertionError, "backward_passes_per_step is 1"):
            backward(model, batch(0))
        optimizer.synchronize()
        with self.assertWarnsRegex(UserWarning, "skip_synchronize"):
            optimizer.step()

    def test_a_dropped_optimizer_leaves_the_model_alone(self):
        model = network()
        distributed(model)
        assert_close(train(model, distributed(model)), train_alone(network()))

    def test_state_is_broadcast_and_pickled(self):
        def adam(model):
            return torch.optim.AdamW(model.parameters(), 0.1 + rank, betas=(0.5, 0.9))

        model = network().to(memory_format=torch.channels_last)
        plain = adam(model)
        if rank == 1:
            train(model, plain, steps=1)
        expected = hvd.broadcast_object(copy.deepcopy((model.state_dict(), plain.state_dict())), 1)
        optimizer = hvd.DistributedOptimizer(plain)
        hvd.broadcast_parameters(model.state_dict(), 1)
        hvd.broadcast_optimizer_state(optimizer, 1)
        assert_close(model.state_dict(), expected[0])
        copied = pickle.loads(pickle.dumps(optimizer))
        self.assertIs(type(copied), torch.optim.AdamW)
        for found in optimizer.state_dict(), copied.state_dict():
            assert_close(found["state"], expected[1]["state"])
            self.assertEqual(found["param_groups"], expected[1]["param_groups"])


class SyncBatchNorm(unittest.TestCase):
    def test_unequal_and_empty_shares_equal_one_process(self):
        mine = [slice(0, 5), slice(5, 5), slice(5, 6)][rank]
        for options in {}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}:
            plain, synced = nn.BatchNorm2d(2, **options), hvd.SyncBatchNorm(2, **options)
            for step, is_training in enumerate([True, True, False]):
                whole = (batch(step) * 2 + 3).requires_grad_()
                share = whole.detach()[mine].requires_grad_()
                expected, found = plain.train(is_training)(whole), synced.train(is_training)(share)
                expected.backward(batch(9))
                found.backward(batch(9)[mine])
                assert_close((found, share.grad), (expected[mine], whole.grad[mine]))
                assert_close(synced.state_dict(), plain.state_dict())
                for ours, theirs in zip(synced.parameters(), plain.parameters(), strict=True):
                    assert_close(hvd.allreduce(ours.grad, op=hvd.Sum), theirs.grad)

    def test_training_equals_one_process(self):
        model = network(hvd.SyncBatchNorm)
        assert_close(train(model, distributed(model)), train_alone(network(nn.BatchNorm2d)))

    def test_bfloat16_batches_keep_their_type(self):
        share = batch(rank).bfloat16().requires_grad_()
        result = hvd.SyncBatchNorm(2)(share)
        result.square().sum().backward()
        self.assertEqual((result.dtype, share.grad.dtype), (torch.bfloat16, torch.bfloat16))


class Elastic(unittest.TestCase):
    def test_the_function_starts_again_from_the_last_commit(self):
        model, starts, resets = network(), [], []
        state = hvd.elastic.TorchState(model, distributed(model), step=rank)
        state.register_reset_callbacks([lambda: resets.append(state.step)])

        @hvd.elastic.run
        def run(state):
            starts.append(state.step)
            while state.step < 3:
                state.optimizer.zero_grad()
                backward(model, batch(state.step)[OWN_SHARE])
                state.optimizer.step()
                state.step += 1
                if state.step == 2 and len(starts) < 3:
                    raise hvd.HorovodInternalError
                state.commit()

        run(state)
        self.assertEqual((starts, resets), ([0, 1, 1], [1, 1]))
        alone = network()
        optimizer = sgd(alone)
        for step in range(3):
            optimizer.zero_grad()
            backward(alone, batch(step))
            optimizer.step()
        assert_close(model.state_dict(), alone.state_dict())

    def test_a_disagreement_is_not_tried_again(self):
        run = hvd.elastic.run(lambda _: hvd.allreduce(torch.ones(rank + 1)))
        with self.assertRaises(hvd.HorovodInternalError):
            run(hvd.elastic.TorchState())

    def test_the_sampler_goes_on_where_it_stopped(self):
        sampler = hvd.elastic.ElasticSampler(range(7))
        used = list(sampler)[:2]
        sampler.record_batch(0, 2)
        hvd.elastic.TorchState(sampler=sampler).sync()
        self.assertEqual(len(sampler), 1)
        self.assertEqual(set(sum(hvd.allgather_object(used + list(sampler)), [])), set(range(7)))


class Restarts(unittest.TestCase):
    def test_init_among_some_ranks_after_a_shutdown(self):
        hvd.shutdown()
        with self.assertRaisesRegex(ValueError, "hvd.init"):
            hvd.rank()
        hvd.init([1] if rank == 1 else [0, 2])
        self.assertEqual(hvd.allgather_object(rank), [1] if rank == 1 else [0, 2])
        hvd.shutdown()
        hvd.init(process_sets=[ends])


class Restoring(unittest.TestCase):
    def test_a_step_that_is_dropped_leaves_nothing_in_flight(self):
        weights = [nn.Parameter(torch.zeros(1)) for _ in range(2)]
        named = zip(["first", "second"], weights, strict=True)
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD(weights, lr=1), named)
        (100 * weights[rank % 2]).backward()
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.zero_grad()
        (rank * sum(weights)).backward()
        optimizer.step()
        self.assertEqual([weight.item() for weight in weights], [-1, -1])


if __name__ == "__main__":
    main_on_every_rank(rank)
