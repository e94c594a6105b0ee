"""Puts a collective operation into autograd's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Step = Callable[[list[torch.Tensor]], Sequence[torch.Tensor]]


class Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Step, backward: Step, *tensors: torch.Tensor) -> Any:
        ctx.step = backward
        return tuple(forward(list(tensors)))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        # Autograd often passes strided gradients, such as the expanded one of a sum.
        return None, None, *ctx.step([gradient.contiguous() for gradient in gradients])


def differentiable(
    tensors: Sequence[torch.Tensor], forward: Step, backward: Step
) -> list[torch.Tensor]:
    """Returns `forward(tensors)`. `backward` maps the outputs' gradients to those of the inputs."""
    if torch.is_grad_enabled() and any(getattr(item, "requires_grad", False) for item in tensors):
        return list(Collective.apply(forward, backward, *tensors))
    return list(forward(list(tensors)))
