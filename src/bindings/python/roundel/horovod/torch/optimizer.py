"""DistributedOptimizer, which gives any optimizer of PyTorch the gradients of all ranks."""

import collections
import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from roundel.horovod.common.process_sets import ProcessSet, context_of, global_process_set
from roundel.horovod.torch._reducer import Exchange, Reducer, in_memory_order
from roundel.horovod.torch.compression import Compression
from roundel.horovod.torch.functions import broadcast_object
from roundel.horovod.torch.mpi_ops import Adasum, Average

Closure = Callable[[], Any]


class _Distributed(torch.optim.Optimizer):
    """Precedes the user's optimizer among the bases of a new class, so super() is the user's."""

    _plain_class: type
    _parameter_names: dict[Tensor, str]
    _exchange: Exchange
    _reducer: Reducer
    _has_peers: bool
    _synchronized = False
    _synchronized_for_scaler = False
    _should_synchronize = True

    @property
    def backward_passes_per_step(self) -> int:
        return self._reducer.passes_per_step

    @backward_passes_per_step.setter
    def backward_passes_per_step(self, passes: int) -> None:
        self._reducer.passes_per_step = _checked_passes(passes)

    def set_backward_passes_per_step(self, passes: int) -> None:
        self.backward_passes_per_step = passes

    def _trained_parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"] if p.requires_grad]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        self._parameter_names.update(_default_names(self.param_groups) | self._parameter_names)

    def synchronize(self) -> None:
        """Waits until every gradient holds the reduced values, for example to clip them."""
        if self._has_peers:
            # A parameter may have been unfrozen or added since the last step.
            self._reducer.watch_each(self._trained_parameters())
            self._reducer.wait()
        self._synchronized = True

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Inside this, step() takes the gradients as they are. Use it after synchronize()."""
        self._should_synchronize = False
        try:
            yield
        finally:
            self._should_synchronize = True

    @property
    def _step_supports_amp_scaling(self) -> bool:
        # GradScaler.step() reads this before it touches the gradients. They must be reduced by
        # then, or it would unscale memory that is in flight, and ranks would skip different steps.
        if self._should_synchronize and self._reducer.is_pending:
            self.synchronize()
            self._synchronized_for_scaler = True
        inherited = getattr(self._plain_class, "_step_supports_amp_scaling", False)
        return bool(vars(self).get("_step_supports_amp_scaling", inherited))

    def step(self, closure: Closure | None = None, **keywords: Any) -> Any:
        is_reduced = self._synchronized_for_scaler and not self._reducer.is_pending
        if self._should_synchronize and not is_reduced:
            if closure is None and self._synchronized and not self._reducer.is_pending:
                warnings.warn(
                    "optimizer.step() called without optimizer.skip_synchronize() after "
                    "optimizer.synchronize(), so the gradients are reduced twice. Put the step "
                    "inside `with optimizer.skip_synchronize():`.",
                    stacklevel=2,
                )
            is_reduced = closure is None or self._reducer.is_pending
            if is_reduced:
                self.synchronize()
            if closure is not None:
                closure = self._reducing_after(closure, is_reduced)
        try:
            return super().step(*([] if closure is None else [closure]), **keywords)
        finally:
            self._synchronized = self._synchronized_for_scaler = False

    def _reducing_after(self, closure: Closure, is_reduced: bool) -> Closure:
        def evaluate() -> Any:
            loss = closure()
            if self._reducer.is_pending or not is_reduced:
                self.synchronize()
            return loss

        return evaluate

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if self._reducer.is_pending:
            raise AssertionError(
                "zero_grad() was called between backward() and step(), while the gradients are "
                "being reduced. Call step() or synchronize() first."
            )
        super().zero_grad(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """Also forgets a step that was under way, as going back to a commit requires."""
        self._reducer.reset()
        self._synchronized = self._synchronized_for_scaler = False
        super().load_state_dict(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle or a copy is the plain optimizer, because hooks and contexts cannot be saved."""
        return object.__new__, (self._plain_class,), self.__getstate__()


class _DistributedAdasum(_Distributed):
    """Each rank steps on its own gradients, and Adasum then combines the changes of the weights."""

    def synchronize(self) -> None:
        """Does nothing, because the gradients stay local."""

    def skip_synchronize(self) -> Any:
        raise AssertionError("skip_synchronize() cannot be used with hvd.Adasum")

    def step(self, closure: Closure | None = None, **keywords: Any) -> Any:
        parameters = self._trained_parameters()
        origins = [parameter.detach().clone() for parameter in parameters]
        loss = super(_Distributed, self).step(*([] if closure is None else [closure]), **keywords)
        steps = []
        for parameter, origin in zip(parameters, origins, strict=True):
            change = in_memory_order(parameter.data.sub_(origin), parameter)
            steps.append(self._exchange.start(self._parameter_names[parameter], [change]))
        for parameter, origin, finish in zip(parameters, origins, steps, strict=True):
            finish()
            parameter.data.add_(origin)
        return loss


# Without this mark PyTorch would wrap these methods too, and run the user's step hooks twice.
vars(_Distributed.step)["hooked"] = vars(_DistributedAdasum.step)["hooked"] = True


def _checked_passes(passes: int) -> int:
    if passes < 1:
        raise ValueError(f"backward_passes_per_step is {passes}, but must be at least 1")
    return passes


def _default_names(param_groups: list[dict[str, Any]]) -> dict[Tensor, str]:
    return {
        parameter: f"allreduce.noname.{group_index}.{index}"
        for group_index, group in enumerate(param_groups)
        for index, parameter in enumerate(group["params"])
    }


def _names(optimizer: Any, named_parameters: Iterable[Any] | None) -> dict[Tensor, str]:
    defaults = _default_names(optimizer.param_groups)
    if named_parameters is None:
        return defaults
    pairs = list(named_parameters)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError("named_parameters must hold pairs, as model.named_parameters() gives")
    counts = collections.Counter(name for name, _ in pairs)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"named_parameters has these names twice: {', '.join(repeated)}")
    names = {parameter: name for name, parameter in pairs}
    if unnamed := [tuple(parameter.shape) for parameter in defaults if parameter not in names]:
        raise ValueError(f"named_parameters lacks the optimizer's parameters of shapes {unnamed}")
    return names


def _check_groups(groups: Any) -> None:
    if groups is None or (isinstance(groups, int) and groups > 0):
        return
    members = [item for group in groups for item in group] if isinstance(groups, list) else [None]
    if not all(isinstance(member, Tensor) for member in members):
        raise ValueError("groups must be a positive number, or a list of lists of parameters")
    if len(set(members)) < len(members):
        raise ValueError("groups has a parameter twice")


def _form_groups(optimizer: _Distributed, groups: Any) -> list[list[Tensor]]:
    by_name = {optimizer._parameter_names[p]: p for p in optimizer._trained_parameters()}
    if not isinstance(groups, int):
        trained = set(by_name.values())
        return [
            [parameter for parameter in group if parameter in trained] for group in groups or ()
        ]
    # Ranks may list their parameters in different orders, but must cut the same groups.
    process_set = optimizer._exchange.process_set
    names = broadcast_object(list(by_name), (process_set.ranks or [0])[0], None, process_set)
    if differing := set(names) ^ set(by_name):
        raise ValueError(f"only some ranks train the parameters {', '.join(sorted(differing))}")
    cuts = [len(names) * index // groups for index in range(groups + 1)]
    return [[by_name[name] for name in names[begin:end]] for begin, end in itertools.pairwise(cuts)]


def DistributedOptimizer(
    optimizer: Any,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Any = Compression.none,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: int | list[list[Tensor]] | None = None,
    sparse_as_dense: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Returns an optimizer like the given one, whose step() uses all ranks' gradients.

    Each gradient starts to travel when backward() has computed it `backward_passes_per_step` times.
    `groups` makes gradients travel together: it is a number of groups, or lists of parameters. An
    average is divided by `gradient_predivide_factor` before the sum, and by the rest after it.
    The weights are not broadcast; call broadcast_parameters() for that.
    """
    if isinstance(optimizer, _Distributed):
        raise ValueError("the optimizer is a DistributedOptimizer already")
    if gradient_predivide_factor != 1 and op != Average:
        raise ValueError("gradient_predivide_factor needs op=hvd.Average")
    if gradient_predivide_factor == 0:
        raise ValueError("gradient_predivide_factor must not be 0")
    if num_groups:
        warnings.warn("`num_groups` is deprecated; use `groups`", DeprecationWarning, stacklevel=2)
        groups = num_groups if groups is None else groups
    _check_groups(groups)
    names, passes = _names(optimizer, named_parameters), _checked_passes(backward_passes_per_step)
    has_peers = bool(process_set.included()) and context_of(process_set).size > 1
    behaviour = _DistributedAdasum if op == Adasum and has_peers else _Distributed

    plain = type(optimizer)
    kind: Any = type(plain.__name__, (behaviour, plain), {"_plain_class": plain})
    result = object.__new__(kind)
    # A scheduler replaces `step` on the instance, with a function that is bound to the original.
    vars(result).update({key: value for key, value in vars(optimizer).items() if key != "step"})
    optimizer._opt_called = True  # Such a scheduler would warn that the original never steps.
    result.op, result.process_set, result.sparse_as_dense = op, process_set, sparse_as_dense
    result.gradient_predivide_factor = gradient_predivide_factor
    result._parameter_names, result._has_peers = names, has_peers
    result._exchange = Exchange(compression, op, gradient_predivide_factor, process_set)
    result._reducer = Reducer(result._exchange, names, passes, sparse_as_dense)
    if has_peers and op != Adasum:
        for group in _form_groups(result, groups):
            result._reducer.watch(group)
        result._reducer.watch_each(result._trained_parameters())
    return result
