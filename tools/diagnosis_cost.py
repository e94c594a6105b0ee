#!/usr/bin/env python3
"""Measures what step statistics and the timeline cost. Run it on an idle machine, after building.

Both are smaller than the noise between training runs, and statistics cannot be turned off. So their
direct cost is measured on steps that do nothing else, and set against the model's step. Training
with and without a timeline, in turns, then shows whatever that misses, such as evicted caches.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from lib.cost_runs import launch, parse_arguments, train, with_error


def recording(timeline: Path | None) -> dict[str, str]:
    variables = {"ROUNDEL_TIMELINE": str(timeline or ""), "HOROVOD_TIMELINE": ""}
    return variables | {"ROUNDEL_TIMELINE_LIMIT": "2000MiB"}


def step_microseconds(arguments: argparse.Namespace, timeline: Path | None) -> float:
    """The mean, as a median would hide the pauses in which the timeline is written."""
    with tempfile.TemporaryDirectory() as out:
        train(arguments, out, recording(timeline))
        return 1e3 * float(json.loads(Path(out, "summary.json").read_text())["step_wall_ms"])


def layers_of_a_step(arguments: argparse.Namespace, timeline: Path) -> int:
    events = [each for each in json.loads(timeline.read_text())["traceEvents"] if each["pid"] == 0]
    passes = ({"name": "forward"}, {"name": "backward"})
    tracks = {event["tid"] for event in events if event.get("args") in passes}
    spans = sum(event["ph"] == "X" and event["tid"] in tracks for event in events)
    return int(spans) // int(arguments.steps)


def measure(arguments: argparse.Namespace, timeline: Path) -> None:
    runs = []
    for turn in range(arguments.turns):
        order = (None, timeline) if turn % 2 == 0 else (timeline, None)
        runs.append({path: step_microseconds(arguments, path) for path in order})
    step = statistics.median(run[None] for run in runs)
    layers = layers_of_a_step(arguments, timeline)

    def empty_step(mode: str, path: Path | None) -> float:
        command = ["tests/comm/trace/step_cost", mode, str(layers)]
        return float(launch(arguments, command, recording(path)))

    costs: dict[str, list[float]] = {"statistics alone": [], "with the timeline": []}
    for _ in range(arguments.turns):
        bare = empty_step("bare", None)
        costs["statistics alone"].append(empty_step("timed", None) - bare)
        costs["with the timeline"].append(empty_step("timed", timeline) - bare)

    print(f"A step of {arguments.model} takes {step:.0f} us. Errors are 2 standard errors.")
    for name, cost in costs.items():
        share = with_error([100 * each / step for each in cost], "%")
        print(f"{name + ', direct':28}{share:>22}{with_error(cost, ' us'):>28} a step")
    losses = [100 * (1 - run[None] / run[timeline]) for run in runs]
    print(f"{'the timeline, in training':28}{with_error(losses, '%'):>22}")


def main() -> None:
    arguments = parse_arguments(__doc__, model="cnn", steps=400, least_steps=20, turns=8)
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments, Path(folder, "timeline.json"))


if __name__ == "__main__":
    main()
