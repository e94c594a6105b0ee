"""The part `python`: the peers' own scripts, on the peers and on Roundel's Python package."""

from functools import partial
from typing import Any

from one_host import horovod_microseconds
from programs import RUN_PEER, TWO_CORES, json_lines
from table import Comparison, Turns


def run(engine: str, script: str, *arguments: str) -> list[Any]:
    return json_lines([*TWO_CORES, RUN_PEER, engine, "2", script, *arguments])


def microseconds(engine: str, *cases: str) -> list[float]:
    return [float(case["microseconds"]) for case in run(engine, "exchange.py", *cases)]


def exchanges() -> list[Comparison]:
    cases = "4096", str(25 << 20)
    (small, large), gloo = microseconds("roundel-ddp", *cases), microseconds("ddp", *cases)
    cases = "4096", "resnet50"
    (one, many), horovod = microseconds("roundel-horovod", *cases), horovod_microseconds(*cases)
    model = "`hvd.allreduce` of ResNet-50's 161 tensors"
    return [
        Comparison("`dist.all_reduce` of 4 KiB", "µs", small, "Gloo", gloo[0], 8),
        Comparison("`dist.all_reduce` of 25 MiB", "ms", large / 1e3, "Gloo", gloo[1] / 1e3, 3),
        Comparison("`hvd.allreduce` of 4 KiB", "µs", one, "Horovod", horovod[0], 5),
        Comparison(model, "ms", many / 1e3, "Horovod", horovod[1] / 1e3, 2),
    ]


def training(model: str, batch: int, steps: int) -> list[Comparison]:
    flags = f"--model {model} --batch-size {batch} --steps {steps}".split()
    rate, peak = "samples_per_s", "peak_rss_mib"
    peaks = partial(Comparison, "Its peak memory", "MiB", reading="as much", most=1)
    rows = []
    for engine, how, peer in (
        ("ddp", "with DDP", "Gloo"),
        ("horovod", "with `hvd`", "Horovod"),
    ):
        (ours,) = run(f"roundel-{engine}", "train_step.py", *flags)
        (theirs,) = run(engine, "train_step.py", *flags)
        work = f"`{model}`, batch {batch}, {how}"
        rows.append(Comparison(work, "samples/s", ours[rate], peer, theirs[rate], 1))
        rows.append(peaks(ours[peak], peer, theirs[peak]))
    return rows


def turns(smoke: bool) -> Turns:
    while True:
        yield [
            *exchanges(),
            *training("cnn", 64, 2 if smoke else 150),
            *training("seq2seq", 2 if smoke else 32, 1 if smoke else 5),
        ]
