"""Writes metrics.jsonl and summary.json as `roundel report` reads them. Only rank 0 does."""

import json
import math
import os
import time
from pathlib import Path
from typing import Any

from roundel._profiler import WARM_UP_STEPS
from roundel.errors import SettingError

_STEPS_A_LINE = 10
_SECONDS_A_LINE = 10


def _as_json(fields: dict[str, Any], indent: int | None = None) -> str:
    """Leaves out what is not known, and what JSON cannot hold."""
    known = {
        name: value
        for name, value in fields.items()
        if value is not None and (not isinstance(value, float) or math.isfinite(value))
    }
    return json.dumps(known, indent=indent) + "\n"


class _Throughput:
    def __init__(self) -> None:
        self._samples, self._seconds = 0, 0.0

    def add(self, samples: int | None, seconds: float) -> None:
        if samples is not None:
            self._samples += samples
            self._seconds += seconds

    def value(self) -> float | None:
        return self._samples / self._seconds if self._seconds else None


class RunFolder:
    def __init__(self, folder: str, script: str) -> None:
        self.path = Path(folder).absolute()  # The script may change its working directory.
        self._script = script
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for name in ("summary.json", "metrics.jsonl"):
                if os.path.lexists(self.path / name):
                    raise SettingError(
                        f"ROUNDEL_RUN_FOLDER: {self.path} holds the {name} of another run. "
                        "Name a new folder, or delete that run."
                    )
            self._append({"kind": "script", "script": script}, "x")
        except OSError as error:
            raise SettingError(f"ROUNDEL_RUN_FOLDER: cannot write there: {error}") from None
        self.global_batch: int | None = None
        self._batches: set[int | None] = set()
        self._steps = self._steps_written = 0
        self._seconds = 0.0
        self._written_at = time.monotonic()
        self._rate: Any = None
        self._loss_sum: Any = 0.0
        self._losses = 0
        self._last_loss: float | None = None
        self._recent, self._overall = _Throughput(), _Throughput()

    def add_loss(self, loss: Any) -> None:
        # A tensor is read only when a line is written, because reading it waits for the GPU.
        self._loss_sum = self._loss_sum + loss
        self._losses += 1

    def add_step(self, seconds: float, rate: Any) -> None:
        if self._steps == WARM_UP_STEPS:
            self._overall = _Throughput()
        self._steps += 1
        self._seconds += seconds
        self._rate = rate
        self._batches.add(self.global_batch)
        self._recent.add(self.global_batch, seconds)
        self._overall.add(self.global_batch, seconds)
        is_due = time.monotonic() - self._written_at >= _SECONDS_A_LINE
        if is_due or self._steps % _STEPS_A_LINE == 0:
            self.write_line()

    def write_line(self) -> None:
        if self._steps == self._steps_written:
            return
        loss = float(self._loss_sum) / self._losses if self._losses else None
        if loss is not None:
            self._last_loss = loss
        line = {
            "kind": "steps",
            "step": self._steps,
            "seconds": self._seconds,
            "samples_per_s": self._recent.value(),
            "lr": None if self._rate is None else float(self._rate),
            "train_loss": loss,
        }
        self._loss_sum, self._losses, self._recent = 0.0, 0, _Throughput()
        self._steps_written, self._written_at = self._steps, time.monotonic()
        self._append(line)

    def write_summary(self, job: dict[str, Any]) -> None:
        self.write_line()
        own = {
            "script": self._script,
            "steps": self._steps,
            "seconds": self._seconds,
            "global_batch": next(iter(self._batches)) if len(self._batches) == 1 else None,
            "samples_per_s": self._overall.value(),
            "train_loss": self._last_loss,
        }
        partial = self.path / "summary.json.partial"
        partial.write_text(_as_json(own | job, indent=2))
        partial.replace(self.path / "summary.json")

    def _append(self, line: dict[str, Any], mode: str = "a") -> None:
        # No file stays open, so a forked worker inherits no buffer that it could write again.
        with (self.path / "metrics.jsonl").open(mode) as file:
            file.write(_as_json(line))
