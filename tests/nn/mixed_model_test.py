"""Repeats the run of mixed_model.cpp in PyTorch. The arguments are builds of that program."""

import collections
import subprocess
import sys
import unittest

import torch
from torch import nn
from torch.nn import functional

PROGRAMS = sys.argv[1:]
WORDS, WIDTH, LENGTH, BATCH, START_TOKEN = 11, 6, 5, 4, 1


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, bias=False)
        self.norm = nn.BatchNorm2d(4)
        self.to_state = nn.Linear(36, 2 * WIDTH)
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.mix = nn.Conv1d(WIDTH, WIDTH, 3, padding=1)
        self.mix_again = nn.Conv1d(WIDTH, WIDTH, 3, padding=1)
        self.auxiliary = nn.Linear(WIDTH, WORDS)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, WORDS)
        self.head.weight = self.embedding.weight
        self.mix_again.weight = self.mix.weight
        self.stem.requires_grad_(False)
        self.lstm.bias_hh_l0.requires_grad_(False)

    def forward(self, images, captions):
        present = captions > 0
        state = self.to_state(self.norm(self.stem(images)).tanh().flatten(1))
        shifted = functional.pad(captions[:, :-1], (1, 0), value=START_TOKEN)
        embedded = self.embedding(shifted) * present[..., None]
        mixed = self.mix_again(self.mix(embedded.mT).sigmoid()).mT + embedded
        hidden, _ = self.lstm(mixed, tuple(half.contiguous() for half in state[None].chunk(2, -1)))
        outputs = (self.head(hidden), self.auxiliary(mixed))
        return sum(functional.cross_entropy(each[present], captions[present]) for each in outputs)


def run(program, layout):
    lines = collections.defaultdict(list)
    output = subprocess.check_output([program, layout], text=True, timeout=100)
    for name, *numbers in map(str.split, output.splitlines()):
        lines[name] += map(float, numbers)
    return {name: torch.tensor(numbers, dtype=torch.float64) for name, numbers in lines.items()}


class MixedModel(unittest.TestCase):
    def compare(self, ours):
        model = Captioner().double()
        tensors = dict(model.named_parameters()) | dict(model.named_buffers())
        del tensors["norm.num_batches_tracked"]
        self.assertEqual({f"after.{name}" for name in tensors}, {n for n in ours if "after." in n})
        for name, tensor in tensors.items():
            tensor.data.copy_(ours[f"before.{name}"].view_as(tensor))
        settings = {"norm": {"weight_decay": 0}, "to_state": {"lr": 0.15}}
        groups = [
            {"params": [tensor]} | settings.get(name.split(".")[0], {})
            for name, tensor in model.named_parameters()
        ]
        optimizer = torch.optim.SGD(groups, lr=0.3, momentum=0.9, weight_decay=0.01)
        for step in range(4):
            self.assertEqual(ours[f"ready.{step}"].tolist(), list(reversed(range(len(tensors)))))
            optimizer.zero_grad()
            images = ours[f"image.{step}"].view(BATCH, 3, 5, 5) / 255
            model(images, ours[f"caption.{step}"].view(BATCH, LENGTH).long()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        for name, tensor in tensors.items():
            before, after = ours[f"before.{name}"], ours[f"after.{name}"]
            frozen = name in ("stem.weight", "lstm.bias_hh_l0")
            self.assertEqual(torch.equal(before, after), frozen, name)
            self.assertLess((after - tensor.flatten()).abs().max().item(), 2e-6, name)

    def test_four_steps_equal_pytorchs(self):
        self.assertTrue(PROGRAMS)
        for program in PROGRAMS:
            for layout in ("backend", "pytorch"):
                with self.subTest(program=program, layout=layout):
                    self.compare(run(program, layout))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
