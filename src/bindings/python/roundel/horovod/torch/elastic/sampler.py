"""A sampler that can go on from the middle of an epoch."""

import random
from collections.abc import Iterator, Sized

import torch.utils.data

from roundel.horovod.torch.mpi_ops import rank, size


class ElasticSampler(torch.utils.data.Sampler):
    """Deals out the samples that the epoch has not used yet, repeating some to even the shares."""

    def __init__(self, dataset: Sized, shuffle: bool = True, seed: int = 0) -> None:
        self.dataset, self.shuffle, self.seed = dataset, shuffle, seed
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """Starts an epoch, with all its samples. Call it at the end of the epoch before."""
        self.load_state_dict({"epoch": epoch, "processed_num": 0})

    def record_batch(self, batch_idx: int, batch_size: int) -> None:
        """Counts one batch of every rank as used."""
        self.processed_num += batch_size * self.num_replicas

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "processed_num": self.processed_num}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.epoch: int = state_dict["epoch"]
        self.processed_num: int = state_dict["processed_num"]
        self.reset()

    def reset(self) -> None:
        """Drops the samples that have been recorded, and deals out the rest again."""
        order = list(range(len(self.dataset)))
        if self.shuffle:
            random.Random(self.seed + self.epoch).shuffle(order)
        self.rank, self.num_replicas = rank(), size()
        self.remaining_indices = order[self.processed_num :]
        self.num_samples = -(-len(self.remaining_indices) // self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[int]:
        remaining, places = self.remaining_indices, range(self.total_size)
        self.indices = [
            remaining[at % len(remaining)] for at in places[self.rank :: self.num_replicas]
        ]
        return iter(self.indices)

    def __len__(self) -> int:
        return self.num_samples
