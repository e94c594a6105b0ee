"""Cuts a rank's time into the phases of its steps, on the host's clock or on the GPU's."""

import collections
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from roundel._library import check, library
from roundel.context import Context

Phases = list[tuple[str, float]]
_WORKING_PHASES = ("data", "compute", "update")
# A script that communicates but never steps must not fill the memory with its marks.
_MAX_MARKS = 50_000


class _Mark(NamedTuple):
    """The end of a stretch of time."""

    host_ns: int  # On Linux, this is the clock of roundel_clock_ns().
    event: Any  # It is None without a GPU.
    was_blocked: bool


class StepClock:
    """The host runs ahead of a GPU, so there it is events on the training stream that keep time.

    A step is then reported once the GPU has reached its end, and the host never waits for that.
    """

    def __init__(self, context: Context, on_step: Callable[[Phases], None]) -> None:
        self._context, self._on_step = context, on_step
        self._stream: Any = None
        self.follow_current_stream()
        self._marks: list[_Mark] = []
        self._phases: list[str] = []  # Marks beyond its length do not know their phase yet.
        self._ended: collections.deque[tuple[list[_Mark], list[str]]] = collections.deque()
        self.mark()
        self._phases.append("pause")

    def follow_current_stream(self) -> None:
        if self._context.gpu >= 0:
            self._stream = torch.cuda.current_stream(self._context.gpu)

    def mark(self, was_blocked: bool = False, host_ns: int | None = None) -> None:
        if len(self._marks) > _MAX_MARKS:
            self._marks, self._phases = self._marks[-1:], ["pause"]
        event = None
        if self._stream is not None:
            event = torch.cuda.Event(enable_timing=True)
            event.record(self._stream)
        now = time.monotonic_ns() if host_ns is None else max(host_ns, self._marks[-1].host_ns)
        self._marks.append(_Mark(now, event, was_blocked))

    def end_phase(self, phase: str) -> None:
        """Gives `phase` all the time since the last such call."""
        self.mark()
        self._phases += [phase] * (len(self._marks) - len(self._phases))

    def end_step(self) -> float:
        """Follows end_phase(). Returns the step's seconds on the host, without pauses."""
        marks, phases = self._marks, self._phases
        self._marks, self._phases = marks[-1:], ["pause"]
        nanoseconds = 0
        for begin, end, phase in zip(marks, marks[1:], phases[1:], strict=False):
            name = "exchange" if end.was_blocked and phase != "pause" else phase
            span = name.encode(), begin.host_ns, end.host_ns, b"step"
            check(library.roundel_add_span(self._context._handle, *span))
            nanoseconds += 0 if phase == "pause" else end.host_ns - begin.host_ns
        self._ended.append((marks, phases))
        self.report_steps()
        return nanoseconds / 1e9

    def report_steps(self, wait: bool = False) -> None:
        while self._ended:
            if (last := self._ended[0][0][-1].event) is not None:
                if wait:
                    last.synchronize()
                elif not last.query():
                    return
            self._on_step(_add_up(*self._ended.popleft()))


def _add_up(marks: list[_Mark], phases: list[str]) -> Phases:
    """Makes one exchange of each phase's waits, since ranks may wait in different orders."""
    working, blocked = dict.fromkeys(_WORKING_PHASES, 0.0), dict.fromkeys(_WORKING_PHASES, 0.0)
    for begin, end, phase in zip(marks, marks[1:], phases[1:], strict=False):
        if phase == "pause":
            continue
        if end.event is None:
            seconds = (end.host_ns - begin.host_ns) / 1e9
        else:
            begin.event.synchronize()  # It may be on a stream that the script has since left.
            end.event.synchronize()
            seconds = max(begin.event.elapsed_time(end.event), 0) / 1e3
        (blocked if end.was_blocked else working)[phase] += seconds
    return [*working.items(), *(("exchange", seconds) for seconds in blocked.values())]
