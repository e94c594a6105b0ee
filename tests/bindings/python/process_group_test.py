"""torch.distributed on Roundel: its collectives, DDP and FSDP2. Run it on 3 ranks."""

import copy
import os
import tempfile
import unittest
from datetime import timedelta

import roundel.torch
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as dcp
from jobs import main_on_every_rank
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

context = roundel.torch.init_process_group(device=torch.device("cpu"))
rank, size = dist.get_rank(), dist.get_world_size()


class Collectives(unittest.TestCase):
    def test_the_start(self):
        self.assertEqual(dist.get_backend(), "roundel")
        names = "RANK", "LOCAL_RANK", "WORLD_SIZE"
        self.assertEqual([int(os.environ[name]) for name in names], [rank, rank, 3])
        self.assertEqual(os.environ["ACCELERATE_USE_CPU"], "true")

    def test_mistakes_at_the_start_are_named(self):
        start = roundel.torch.init_process_group
        self.assertRaisesRegex(ValueError, "Remove 'nccl', rank=:", start, "nccl", rank=0)
        self.assertRaisesRegex(ValueError, "must be a datetime.timedelta", start, timeout=60)
        self.assertRaisesRegex(roundel.SettingError, "only once", start)

    @unittest.skipIf(torch.__version__ < "2.14", "PyTorch allows it only on Gloo")
    def test_a_monitored_barrier(self):
        dist.monitored_barrier()

    def test_reductions(self):
        expected = {"SUM": 6, "AVG": 2, "MIN": 1, "MAX": 3, "PRODUCT": 6}
        bitwise = {"BAND": 0, "BOR": 3, "BXOR": 0}
        for dtype in torch.float32, torch.bfloat16, torch.float16, torch.int64:
            for op, value in (expected if dtype.is_floating_point else expected | bitwise).items():
                tensor = torch.tensor(rank + 1, dtype=dtype)
                dist.all_reduce(tensor, getattr(dist.ReduceOp, op))
                self.assertEqual(tensor.item(), value, (op, dtype))
        tensor = torch.ones(2)
        dist.all_reduce(tensor, dist._make_nccl_premul_sum(0.5))
        self.assertEqual(tensor.tolist(), [1.5, 1.5])

    def test_strided_sparse_complex_and_inference_tensors(self):
        whole = torch.ones(2, 2)
        dist.all_reduce(whole[:, 1])
        self.assertEqual(whole.tolist(), [[1, 3], [1, 3]])
        sparse = torch.eye(3).roll(rank, 1).to_sparse()
        dist.all_reduce(sparse)
        self.assertEqual(sparse.to_dense().tolist(), [[1] * 3] * 3)
        number = torch.tensor([1 + 2j])
        dist.all_reduce(number)
        self.assertEqual(number.item(), 3 + 6j)
        with torch.inference_mode():
            transposed = torch.ones(2, 2).T
            dist.all_reduce(transposed)
        self.assertEqual(transposed.sum(), 12)

    def test_calls_with_a_root(self):
        tensor = torch.tensor([float(rank)])
        dist.reduce(tensor, 1)
        self.assertEqual(tensor.item(), 3 if rank == 1 else rank)
        parts = [torch.empty(1) for _ in range(size)] if rank == 2 else None
        dist.gather(tensor, parts, 2)
        dist.scatter(tensor, parts and parts[::-1], 2)
        self.assertEqual(tensor.item(), [2, 3, 0][rank])
        dist.broadcast(tensor, 1)
        self.assertEqual(tensor.item(), 3)

    def test_all_gather(self):
        for lengths in [2, 2, 2], [0, 1, 2]:
            parts = [torch.empty(length) for length in lengths]
            dist.all_gather(parts, torch.full([lengths[rank]], float(rank)))
            self.assertEqual([p.tolist() for p in parts], [[r] * n for r, n in enumerate(lengths)])
        whole = torch.zeros(3, 2)
        whole[rank] = rank
        dist.all_gather_into_tensor(whole.view(-1), whole[rank])
        self.assertEqual(whole[:, 0].tolist(), [0, 1, 2])

    def test_reduce_scatter(self):
        out = torch.empty(2)
        dist.reduce_scatter_tensor(out, torch.arange(6.0) + rank, dist.ReduceOp.AVG)
        self.assertEqual(out.tolist(), [2 * rank + 1, 2 * rank + 2])
        for lengths in [2, 2, 2], [1, 2, 3]:
            out = torch.empty(lengths[rank])
            dist.reduce_scatter(out, [torch.full([n], float(r)) for r, n in enumerate(lengths)])
            self.assertEqual(out.tolist(), [3 * rank] * lengths[rank])

    def test_all_to_all(self):
        out = torch.empty(3 * rank, 2)
        dist.all_to_all_single(out, torch.full([3, 2], float(rank)), [rank] * 3, [0, 1, 2])
        self.assertEqual(out[:, 0].tolist(), sorted([0, 1, 2] * rank))
        outs = [torch.empty(source + 1) for source in range(size)]
        dist.all_to_all(outs, [torch.full([rank + 1], 10.0 * rank + to) for to in range(size)])
        self.assertEqual([out[-1] for out in outs], [rank, 10 + rank, 20 + rank])

    def test_messages(self):
        before, after, received = (rank - 1) % size, (rank + 1) % size, torch.empty(2)
        send = dist.P2POp(dist.isend, torch.full([2], float(rank)), after)
        for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, received, before), send]):
            work.wait()
        self.assertEqual(received.tolist(), [before] * 2)
        if rank == 0:
            self.assertEqual({dist.recv(received, tag=5) for _ in range(2)}, {1, 2})
        else:
            dist.send(received, 0, tag=5)

    def test_objects(self):
        all_, mine, shared = [None] * size, [None], [{"from": rank}]
        dist.all_gather_object(all_, "x" * rank)
        self.assertEqual(all_, ["", "x", "xx"])
        dist.scatter_object_list(mine, all_[::-1], 1)
        dist.broadcast_object_list(shared, 2)
        dist.gather_object(mine[0], all_ if rank == 0 else None, 0)
        self.assertEqual(shared, [{"from": 2}])
        self.assertEqual(all_, ["xx", "x", ""] if rank == 0 else ["", "x", "xx"])

    def test_futures_and_functional_collectives(self):
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        self.assertEqual(future.then(lambda done: done.value()[0] + 1).wait(), 4)
        world = dist.group.WORLD
        self.assertEqual(functional.all_reduce(torch.ones(1), "sum", world).tolist(), [3])
        self.assertEqual(functional.all_gather_tensor(torch.ones(1), 0, world).tolist(), [1] * 3)
        self.assertEqual(functional.reduce_scatter_tensor(torch.ones(3), "sum", 0, world).sum(), 3)

    def test_a_callbacks_collectives_match_whenever_it_runs(self):
        def reduce(value):
            return dist.all_reduce(torch.tensor([value]), async_op=True).get_future()

        def nested(_):
            return reduce(10.0).then(lambda done: done.value()[0] + reduce(100.0).wait()[0]).wait()

        first = reduce(0.0)
        first.wait()
        # The callback comes before the other collective on rank 0, and after it elsewhere.
        if rank == 0:
            chained, other = first.then(nested), reduce(1.0)
        else:
            other, chained = reduce(1.0), first.then(nested)
        self.assertEqual((chained.wait().item(), other.wait()[0].item()), (330, 3))

    def test_a_timeout_holds_while_a_future_waits_too(self):
        if rank == 0:
            work = dist.all_reduce(torch.ones(1), async_op=True)
            future = work.get_future()
            self.assertRaises(TimeoutError, work.wait, timedelta(seconds=0.1))
        context.barrier(name="go")
        if rank != 0:
            future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        self.assertEqual(future.wait()[0].item(), 3)

    def test_subgroups_of_this_back_end_and_of_gloo(self):
        for backend in None, "gloo":
            group, tensor = dist.new_group([0, 2], backend=backend), torch.tensor([rank + 1])
            if rank != 1:
                dist.all_reduce(tensor, group=group)
                dist.barrier(group)
                dist.destroy_process_group(group)
            self.assertEqual(tensor.item(), [4, 2, 4][rank])

    def test_mistakes_are_named(self):
        with self.assertRaisesRegex(roundel.MismatchError, r"(?s)(?=.*\[2, 5\])(?=.*rank 1)"):
            dist.all_reduce(torch.ones(2, 5 if rank == 1 else 4))
        with self.assertRaisesRegex(RuntimeError, r"(?s)\[5\]"):
            dist.all_reduce(torch.ones(5 if rank else 4), async_op=True).get_future().wait()
        with self.assertRaisesRegex(ValueError, r"\(5,\) does not hold one of shape \(2,\)"):
            dist.all_gather_into_tensor(torch.empty(5), torch.ones(2))
        with self.assertRaisesRegex(ValueError, "is on meta"):
            dist.all_reduce(torch.ones(2, device="meta"))
        with self.assertRaisesRegex(roundel.MismatchError, r"sent \[1, 1, 1\] elements"):
            dist.all_to_all_single(torch.empty(3), torch.ones(3), [2, 1, 0], [1, 1, 1])


class Model(nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(11, 7, sparse=sparse)
        self.hidden, self.spare, self.head = nn.Linear(7, 13), nn.Linear(13, 13), nn.Linear(13, 5)

    def forward(self, tokens, use_spare=True):
        values = self.hidden(self.words(tokens)).tanh()
        return self.head(self.spare(values) if use_spare else values).float()


def loss_of(model, step, share, **options):
    generator = torch.Generator().manual_seed(step)
    tokens, labels = (torch.randint(high, [12], generator=generator) for high in (11, 5))
    return nn.functional.cross_entropy(model(tokens[share], **options), labels[share])


def train(model, share, accumulate=False, **options):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for step in range(4):
        optimizer.zero_grad()
        if accumulate:
            with getattr(model, "no_sync", torch.enable_grad)():
                loss_of(model, 100 + step, share).backward()
        loss_of(model, step, share, **options).backward()
        optimizer.step()


class EqualsOneProcess(unittest.TestCase):
    def check(self, wrapped, sparse=False, tolerance=1e-5, **options):
        alone, start = Model(sparse), Model(sparse)
        train(alone, slice(None), **options)
        train(wrapped, slice(rank, None, size), **options)
        self.assertGreater((alone.head.weight - start.head.weight).abs().max(), 0.03)
        for ours, expected in zip(wrapped.parameters(), alone.parameters(), strict=True):
            whole = ours.full_tensor() if hasattr(ours, "full_tensor") else ours
            torch.testing.assert_close(whole, expected, rtol=0, atol=tolerance)

    def test_ddp_from_unequal_weights(self):
        model = Model()
        model.head.bias.data += rank
        self.check(DistributedDataParallel(model, bucket_cap_mb=1e-4))

    def test_ddp_with_no_sync(self):
        self.check(DistributedDataParallel(Model(), gradient_as_bucket_view=True), accumulate=True)

    def test_ddp_with_unused_parameters(self):
        self.check(DistributedDataParallel(Model(), find_unused_parameters=True), use_spare=False)

    def test_ddp_with_sparse_gradients(self):
        self.check(DistributedDataParallel(Model(sparse=True)), sparse=True)

    def test_ddp_with_hooks(self):
        from torch.distributed.algorithms.ddp_comm_hooks import default_hooks as hooks

        for hook, tolerance in (hooks.allreduce_hook, 1e-5), (hooks.fp16_compress_hook, 1e-3):
            model = DistributedDataParallel(Model())
            model.register_comm_hook(None, hook)
            self.check(model, tolerance=tolerance)

    def test_ddp_with_a_hook_that_waits_inside_its_callbacks(self):
        from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power

        # Factors of full rank lose nothing.
        state = power.PowerSGDState(None, 13, start_powerSGD_iter=2, min_compression_rate=0)
        model = DistributedDataParallel(Model(), bucket_cap_mb=1e-4)
        model.register_comm_hook(state, power.powerSGD_hook)
        self.check(model, tolerance=1e-3)

    def test_ddp_with_uneven_inputs(self):
        model = DistributedDataParallel(Model())
        with model.join():
            for step in range(rank + 1):
                loss_of(model, step, slice(None)).backward()
                model.module.head.bias.data += 1
        expected = copy.deepcopy(Model().head.bias.data) + 3
        torch.testing.assert_close(model.module.head.bias.data, expected)

    def sharded(self, mesh, **options):
        model = Model()
        for part in model.hidden, model.head, model:
            fully_shard(part, mesh=mesh, **options)
        return model

    def test_fsdp2(self):
        self.check(self.sharded(init_device_mesh("cpu", (3,))))

    def test_fsdp2_in_bf16(self):
        policy = MixedPrecisionPolicy(torch.bfloat16)
        self.check(self.sharded(init_device_mesh("cpu", (3,)), mp_policy=policy), tolerance=5e-3)

    def test_fsdp2_on_meshes_of_two_dimensions(self):
        for shape in (1, 3), (3, 1):
            mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard"))
            self.check(self.sharded(mesh))

    def test_fsdp2_loads_weights_that_only_rank_0_has(self):
        model = self.sharded(init_device_mesh("cpu", (3,)))
        whole = {name: value + 1 for name, value in Model().state_dict().items()}
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        set_model_state_dict(model, {} if rank else dict(whole), options=options)
        torch.testing.assert_close(model.head.weight.full_tensor(), whole["head.weight"])

    def test_fsdp2_saves_in_the_background_while_other_collectives_run(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        paths = [folder.name]
        dist.broadcast_object_list(paths)
        model = self.sharded(init_device_mesh("cpu", (3,)))
        for state in {"bias": model.head.bias.detach()}, model.state_dict():
            # The other collective comes before the save's on rank 0, and after them elsewhere.
            other = dist.all_reduce(torch.ones(1), async_op=True) if rank == 0 else None
            dcp.async_save(state, checkpoint_id=f"{paths[0]}/{len(state)}").result()
            (other or dist.all_reduce(torch.ones(1), async_op=True)).wait()
        state["head.weight"].zero_()
        dcp.load(state, checkpoint_id=f"{paths[0]}/{len(state)}")
        torch.testing.assert_close(model.head.weight.full_tensor(), Model().head.weight)

    def test_a_loader_with_workers(self):
        loader = torch.utils.data.DataLoader(range(6), 2, num_workers=1)
        totals = []
        for batch in loader:
            dist.all_reduce(batch)
            totals += batch.tolist()
        self.assertEqual(totals, [0, 3, 6, 9, 12, 15])


if __name__ == "__main__":
    main_on_every_rank(rank)
