"""The library's step profiler, for the training steps of a script."""

from collections.abc import Iterable
from ctypes import byref, c_void_p
from typing import Any

from roundel import _process
from roundel._library import RankFigures, Statistics, Verdict, check, library
from roundel.context import Context

# Both are in the order of their enumerations in roundel.h.
PHASES = ("data", "compute", "exchange", "update", "other", "pause")
_LIMITS = ("none", "unknown", "slow_rank", "loader", "link", "small_batch", "cores")
WARM_UP_STEPS = 3


class Profiler:
    """It gathers on a process set of its own, so it can do so after the script's have closed."""

    def __init__(self, world: Context) -> None:
        """Collective."""
        context = world.subset(range(world.size))
        assert context is not None
        self.context = context
        self._handle = c_void_p()
        self._counted: dict[Any, tuple[int, int]] = {}
        check(library.roundel_profiler_create(context._handle, WARM_UP_STEPS, byref(self._handle)))

    def add_step(self, phases: Iterable[tuple[str, float]]) -> None:
        for phase, seconds in phases:
            check(library.roundel_profiler_add(self._handle, PHASES.index(phase), seconds))
        check(library.roundel_profiler_end_step_with(self._handle, byref(self._take_traffic())))

    def _take_traffic(self) -> Any:
        """Counts all contexts, since a sharded model may exchange only in subgroups."""
        traffic, total = Statistics.sized(), Statistics.sized()
        contexts: list[Any] = list(_process.open_contexts)
        for context in contexts:
            check(library.roundel_context_statistics(context._handle, total))
            bytes_before, time_before = self._counted.get(context, (0, 0))
            traffic.bytes += total.bytes - bytes_before
            traffic.transfer_time_ns += total.transfer_time_ns - time_before
            self._counted[context] = total.bytes, total.transfer_time_ns
        return traffic

    def gather(self) -> tuple[dict[str, Any], list[Any]]:
        """Collective. Returns the verdict as summary.json has it, and each rank's RankFigures."""
        found = Verdict.sized()
        self.context._call_blocking(
            lambda _context: library.roundel_profiler_gather(self._handle, found)
        )
        figures = [RankFigures.sized() for _ in range(self.context.size)]
        for rank, own in enumerate(figures):
            check(library.roundel_profiler_figures(self._handle, rank, own))
        verdict = {
            "limit": _LIMITS[found.limit],
            "text": found.text.decode(errors="replace"),
            "ranks": [found.ranks[index] for index in range(found.rank_count)],
        }
        return verdict, figures
