"""DDP and Horovod's API on CUDA tensors, for tools/gpu-check. Run it on 2 ranks or more.

ROUNDEL_TEST_DEVICE=cpu tries the test itself without a GPU.
"""

import copy
import os
import unittest

import roundel.horovod.torch as hvd
import roundel.torch
import torch
import torch.distributed as dist
from jobs import main_on_every_rank

DEVICE = os.environ.get("ROUNDEL_TEST_DEVICE", "cuda")
context = roundel.torch.init_process_group(device=DEVICE)
rank, size = context.rank, context.size


def train(model, optimizer, rows):
    for inputs in torch.randn(4, 4 * size, 16, generator=torch.Generator().manual_seed(1)):
        optimizer.zero_grad()
        model(inputs[rows].to(DEVICE)).square().mean().backward()
        optimizer.step()


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


class EqualsOneProcess(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        layers = torch.nn.Linear(16, 512), torch.nn.Tanh(), torch.nn.Linear(512, 8)
        self.model = torch.nn.Sequential(*layers).to(DEVICE)
        self.alone = copy.deepcopy(self.model)
        train(self.alone, sgd(self.alone), slice(None))

    def train_and_compare(self, model, optimizer):
        train(model, optimizer, slice(rank, None, size))
        torch.testing.assert_close(
            self.model.state_dict(), self.alone.state_dict(), rtol=0, atol=1e-5
        )

    def test_ddp(self):
        model = torch.nn.parallel.DistributedDataParallel(self.model, bucket_cap_mb=0.01)
        self.train_and_compare(model, sgd(model))

    def test_horovod(self):
        hvd.init()
        named = self.model.named_parameters()
        self.train_and_compare(self.model, hvd.DistributedOptimizer(sgd(self.model), named))
        hvd.shutdown()


class Results(unittest.TestCase):
    def test_a_future_copies_back_on_its_side_stream(self):
        values = torch.full((3, 2), 1.0, device=DEVICE).t()
        dist.all_reduce(values, async_op=True).get_future().wait()
        self.assertEqual(values.tolist(), [[size] * 3] * 2)

    def test_the_librarys_memory_becomes_a_tensor(self):
        gathered = context.allgather(torch.tensor([rank], device=DEVICE))
        self.assertEqual((gathered.device.type, gathered.tolist()), (DEVICE, list(range(size))))


if __name__ == "__main__":
    main_on_every_rank(rank)
