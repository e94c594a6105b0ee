"""The models whose speed is compared, as PyTorch modules. They need no torchvision."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import nn


class Workload(NamedTuple):
    model: nn.Module
    inputs: torch.Tensor
    labels: torch.Tensor
    optimizer_for: Callable[[Iterable[Any]], Any]
    clip_norm: float | None = None


def nesterov(parameters: Iterable[Any]) -> Any:
    return torch.optim.SGD(parameters, lr=1e-3, momentum=0.9, nesterov=True, weight_decay=1e-4)


def cnn(batch: int) -> Workload:
    convolutions = [nn.Conv2d(1, 20, 3), nn.ReLU(), nn.MaxPool2d(2)]
    convolutions += [nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)]
    dense = [nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10)]
    model = nn.Sequential(*convolutions, *dense)
    return Workload(model, torch.rand(batch, 1, 28, 28), torch.randint(10, (batch,)), nesterov)


def normalised(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            normalised(inputs, width, 1),
            nn.ReLU(inplace=True),
            normalised(width, width, 3, stride),
            nn.ReLU(inplace=True),
            normalised(width, 4 * width, 1),
        )
        fits = inputs == 4 * width
        self.shortcut = nn.Identity() if fits else normalised(inputs, 4 * width, 1, stride)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.branch(images).add_(self.shortcut(images)).relu_()


def resnet50(batch: int) -> Workload:
    layers = [normalised(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for width, depth in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(depth):
            layers.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
            channels = 4 * width
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    return Workload(model, torch.rand(batch, 3, 224, 224), torch.randint(1000, (batch,)), nesterov)


class Conversation(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(words, width) for _ in range(2))
        self.lstms = nn.ModuleList(nn.LSTM(width, width) for _ in range(2))
        self.readout = nn.Linear(width, words)

    def forward(self, utterances: torch.Tensor) -> torch.Tensor:
        state = None
        for embedding, lstm, tokens in zip(self.embeddings, self.lstms, utterances, strict=True):
            hidden, state = lstm(embedding(tokens), state)
        return self.readout(hidden.flatten(0, 1))


def seq2seq(batch: int) -> Workload:
    words, tokens = 8000, 12
    utterances = torch.randint(words, (2, tokens, batch))
    answers = torch.randint(words, (tokens * batch,))
    return Workload(Conversation(words, 1000), utterances, answers, torch.optim.Adam, clip_norm=5)


class Gpt2Layer(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.from_heads = nn.Linear(width, width)
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU("tanh"), narrow)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        heads = self.to_heads(hidden).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        hidden = hidden + self.from_heads(mixed.transpose(1, 2).flatten(2))
        return hidden + self.mlp(hidden)


class Gpt2(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, words: int, positions: int, width: int) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(words, width))
        self.positions = nn.Parameter(0.02 * torch.randn(positions, width))
        self.layers = nn.Sequential(*(Gpt2Layer(width, 12) for _ in range(12)), nn.LayerNorm(width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.layers(nn.functional.embedding(tokens, self.words) + self.positions)
        return nn.functional.linear(hidden.flatten(0, 1), self.words)


def adamw(parameters: Iterable[Any]) -> Any:
    return torch.optim.AdamW(parameters, fused=True)


def gpt2(batch: int) -> Workload:
    words, length = 50257, 1024
    tokens = torch.randint(words, (batch, length))
    return Workload(Gpt2(words, length, 768), tokens, tokens.flatten(), adamw, clip_norm=1)


WORKLOADS = {"cnn": cnn, "gpt2": gpt2, "resnet50": resnet50, "seq2seq": seq2seq}
