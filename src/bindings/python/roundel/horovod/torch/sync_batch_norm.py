"""Batch normalization over the samples of all ranks, on CPUs and GPUs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from roundel.horovod.torch.mpi_ops import Sum, allreduce_, size


def _other_axes(batch: Tensor) -> list[int]:
    return [0, *range(2, batch.dim())]


def _widened(batch: Tensor) -> Tensor:
    return batch.to(torch.promote_types(batch.dtype, torch.float32))


def _statistics(batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the count, mean and biased variance of each channel, over all ranks."""
    # The sums are doubles, so that subtracting the squared mean loses nothing that a float holds.
    sums = batch.new_zeros((3, batch.shape[1]), dtype=torch.float64)
    if batch.numel():
        variance, mean = torch.var_mean(_widened(batch), _other_axes(batch), correction=0)
        sums[0], sums[1], sums[2] = 1, mean, variance + mean.double().square()
        sums *= batch.numel() // batch.shape[1]
    count, total, squares = allreduce_(sums, op=Sum)
    mean = total / count.clamp(min=1)
    return count, mean, (squares / count.clamp(min=1) - mean.square()).clamp(min=0)


class Normalize(torch.autograd.Function):
    """Normalizes by all ranks' statistics, and accounts for their dependence on the batch."""

    @staticmethod
    def forward(
        ctx: Any, batch: Tensor, weight: Any, bias: Any, statistics: tuple[Tensor, ...], eps: float
    ) -> Tensor:
        dtype = torch.promote_types(batch.dtype, torch.float32)
        count, mean, variance = (values.to(dtype) for values in statistics)
        ctx.save_for_backward(batch, weight, count, mean, (variance + eps).rsqrt())
        weight, bias = (None if values is None else values.to(dtype) for values in (weight, bias))
        return torch.nn.functional.batch_norm(batch, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("hvd.SyncBatchNorm has no second derivative; drop create_graph=True")
        batch, weight, count, mean, inverse_deviation = ctx.saved_tensors
        axes, channels = _other_axes(batch), (-1, *[1] * (batch.dim() - 2))
        gradient = _widened(gradient)
        normalized = (batch - mean.view(channels)).mul_(inverse_deviation.view(channels))
        of_bias, of_weight = gradient.sum(axes), (gradient * normalized).sum(axes)
        of_batch = None
        if ctx.needs_input_grad[0]:
            shift, slope = allreduce_(torch.stack([of_bias, of_weight]), op=Sum) / count
            scale = inverse_deviation if weight is None else inverse_deviation * weight
            of_batch = normalized.mul_(-slope.view(channels)).add_(gradient)
            of_batch.sub_(shift.view(channels)).mul_(scale.view(channels))
        # The parameters' gradients stay local, since the optimizer reduces them like any others.
        _, needs_weight, needs_bias, _, _ = ctx.needs_input_grad
        return (
            of_batch,
            of_weight if needs_weight else None,
            of_bias if needs_bias else None,
            None,
            None,
        )


class SyncBatchNorm(_BatchNorm):
    """Equals BatchNorm on all ranks' batches together. Their sizes may differ, and may be zero."""

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2 or input.shape[1] != self.num_features:
            raise ValueError(
                f"SyncBatchNorm takes the shape (N, {self.num_features}, ...), not "
                f"{tuple(input.shape)}"
            )

    def forward(self, input: Tensor) -> Tensor:
        if (not self.training and self.running_mean is not None) or size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        count, mean, variance = _statistics(input.detach())
        # On a GPU this check would make the host wait in every layer.
        if self.training and input.is_cpu and count[0] == 1:
            raise ValueError("SyncBatchNorm needs more than 1 value per channel over all ranks")
        if self.training and self.track_running_stats:
            self.num_batches_tracked.add_(1)
            momentum = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
            share = (count > 0).to(count.dtype) * momentum
            unbiased = variance * count / (count - 1).clamp(min=1)
            for running, latest in (self.running_mean, mean), (self.running_var, unbiased):
                running.add_((latest - running) * share)
        return Normalize.apply(input, self.weight, self.bias, (count, mean, variance), self.eps)
