"""Finds the phases of an unchanged script's steps, from PyTorch's global hooks.

Data runs until a module with parameters is called, compute until the backward pass returns, and
update until the optimizer has stepped. Time that is blocked on other ranks is taken out of each.
"""

import functools
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from roundel import _process, work
from roundel.torch._step_clock import StepClock


def _is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


class StepHooks:
    """`on_step` gets each step's seconds and learning rate."""

    def __init__(self, clock: StepClock, on_step: Callable[[float, Any], None]) -> None:
        self._clock, self._on_step = clock, on_step
        self._thread = threading.get_ident()
        self._phase = "data"  # It may also be "compute", "update" or "inference".
        self._has_gradients = self._has_inferred = self._inferred_last_step = False
        self._backward_depth = 0
        self._is_draining = False  # The backward pass has only its futures left to wait for.
        self._exchange_ended_ns = 0
        self._unreported: tuple[float, Any] | None = None
        self._module_hook: Any = None
        self._optimizer_hooks = [
            register_optimizer_step_pre_hook(self._before_update),
            register_optimizer_step_post_hook(self._after_update),
        ]
        self._watch_modules(True)
        # PyTorch warns that a compiled module calls a global hook twice, which does no harm here.
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global")
        self._is_active = True
        self._wrap_backward()
        work.observer = self

    def remove(self) -> None:
        self._is_active = False
        work.observer = None
        self._watch_modules(False)
        for hook in self._optimizer_hooks:
            hook.remove()
        self._report_step()

    def _is_bystander(self) -> bool:
        # torch.compile must not trace the clock, and a loader's workers inherit the hooks.
        return bool(torch.compiler.is_compiling()) or _process.is_forked or not self._is_active

    def _watch_modules(self, watch: bool) -> None:
        """The hook is absent during compute, where it would slow down the call of every layer."""
        if watch and self._module_hook is None:
            self._module_hook = register_module_forward_pre_hook(self._before_module)
        elif not watch and self._module_hook is not None:
            self._module_hook.remove()
            self._module_hook = None

    def _enter(self, phase: str, previous: str | None = None) -> None:
        ended = previous or self._phase
        if self._phase == "inference":
            # Inference in step after step is a part of training, such as a teacher's.
            ended = "compute" if self._inferred_last_step else "pause"
        self._clock.end_phase(ended)
        self._phase = phase
        self._watch_modules(phase != "compute")

    def _report_step(self) -> None:
        """This is put off until the next step, since a script may log its loss after the update."""
        if step := self._unreported:
            self._unreported = None
            self._on_step(*step)

    def _before_module(self, module: Any, _inputs: Any) -> None:
        if self._is_bystander() or threading.get_ident() != self._thread:
            return
        trains = torch.is_grad_enabled()
        if self._phase == "inference" and not trains:
            return
        if next(module.parameters(), None) is None:  # A loader's transforms are modules too.
            return
        self._report_step()
        self._has_inferred |= not trains
        self._enter("compute" if trains else "inference")
        self._clock.follow_current_stream()

    def _wrap_backward(self) -> None:
        """PyTorch has no global hook for this. The wrapper stays, as others may wrap it in turn."""
        backward = torch.autograd.backward

        @functools.wraps(backward)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            if self._is_bystander() or self._backward_depth:
                return backward(*arguments, **keywords)
            self._thread = threading.get_ident()
            self._report_step()
            if self._phase != "compute":
                self._enter("compute", previous="compute")
            self._backward_depth += 1
            try:
                return backward(*arguments, **keywords)
            finally:
                self._backward_depth -= 1
                if self._is_draining:
                    self._is_draining = False
                    self._clock.mark(was_blocked=True, host_ns=self._exchange_ended_ns)
                self._has_gradients = True
                self._enter("data")

        torch.autograd.backward = timed

    def _before_update(self, _optimizer: Any, _arguments: Any, _keywords: Any) -> None:
        if not self._is_bystander():
            # What lies between the backward pass and the optimizer, such as clipping, is update.
            follows_backward = self._has_gradients and self._phase == "data"
            self._enter("update", previous="update" if follows_backward else None)

    def _after_update(self, optimizer: Any, _arguments: Any, _keywords: Any) -> None:
        if self._is_bystander():
            return
        self._enter("data", previous="update")
        if self._has_gradients:  # Otherwise this is a second optimizer, or one around the first.
            self._report_step()
            self._unreported = self._clock.end_step(), optimizer.param_groups[0].get("lr")
            self._inferred_last_step = self._has_inferred
            self._has_gradients = self._has_inferred = False

    def _blocks_training(self) -> bool:
        # On a GPU, the backward pass runs on one of autograd's threads.
        is_training = threading.get_ident() == self._thread or _is_in_backward()
        return is_training and not self._is_draining

    def before_wait(self) -> None:
        if self._blocks_training():
            self._clock.mark()

    def after_wait(self) -> None:
        self._exchange_ended_ns = time.monotonic_ns()
        if self._blocks_training():
            self._clock.mark(was_blocked=True)

    def future_made(self) -> None:
        """DDP waits for its futures in C++, in a callback that autograd runs just after ours."""
        if self._backward_depth and _is_in_backward():
            torch.autograd.Variable._execution_engine.queue_callback(self._start_draining)

    def _start_draining(self) -> None:
        self._clock.mark()
        self._is_draining = True
