"""The parts that run across made-up hosts with capped links: mostly two, at 1 Gbit/s."""

from functools import partial

from programs import (
    SGD,
    bench,
    many_hosts,
    predicted_from_one_host,
    predicted_from_summary,
    train,
    train_rate,
    two_hosts,
    warm_ddp,
)
from table import Comparison, Turns

RATE = "1gbit"
CAPPED = two_hosts(RATE)
# The cap counts 1,514 bytes of a frame for 1,448 of payload.
PAYLOAD_BYTES_PER_S = 1e9 / 8 * 1448 / 1514
# Two cores can fill the links of this many hosts at this many Mbit/s.
MANY_HOSTS = {5: 500, 12: 250}
POWERSGD_RANK = 4


def prediction(source: str, predicted: float, measured: float) -> Comparison:
    work = f"What `roundel scale` predicts of that, from {source}"
    return Comparison(work, "samples/s", predicted, "Measured", measured, 85, 115, reading="%")


def allreduce(smoke: bool) -> Turns:
    size = 1_000_000 if smoke else 100_000_000
    # Open MPI's fastest algorithm on this link.
    ring = {
        "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
        "OMPI_MCA_coll_tuned_allreduce_algorithm": "4",
    }
    while True:
        (run,) = bench(str(size), launcher=two_hosts(RATE, 2), **ring)
        work = f"Allreduce of {size / 1e6:g} MB, 2 hosts x 2 ranks, median of 15 calls or more"
        ours = partial(Comparison, work, "ms", run["microseconds"] / 1e3)
        yield [
            ours("The wire limit", 1e3 * size / PAYLOAD_BYTES_PER_S, 98, reading="%"),
            ours("`MPI_Allreduce`, ring", run["mpi_microseconds"] / 1e3),
        ]


def allreduce_on_many_hosts(smoke: bool) -> Turns:
    size, calls = (1_000_000, 1) if smoke else (100_000_000, 5)
    while True:
        turn = []
        for hosts, mbit in MANY_HOSTS.items():
            launcher = many_hosts(f"{mbit}mbit", hosts)
            (run,) = bench(str(size), "--runs", str(calls), launcher=launcher)
            limit = 2 * (hosts - 1) / hosts * size / (PAYLOAD_BYTES_PER_S * mbit / 1000)
            work = f"Allreduce of {size / 1e6:g} MB, {hosts} hosts at {mbit} Mbit/s"
            work += f", median of {calls} calls"
            ours = partial(Comparison, work, "ms", run["microseconds"] / 1e3)
            turn.append(ours("The wire limit", 1e3 * limit, 90, reading="%"))
            turn.append(ours("`MPI_Allreduce`", run["mpi_microseconds"] / 1e3))
        yield turn


def resnet50(smoke: bool) -> Turns:
    shared = f"--model resnet50 --batch-size {2 if smoke else 16}"
    flags = f"{shared} --data synthetic {SGD} --steps {2 if smoke else 3}"
    with warm_ddp(f"{shared} --steps 1", CAPPED) as ddp:
        while True:
            theirs = ddp()["samples_per_s"]
            (uncapped,) = train(flags, two_hosts("uncapped"))
            capped = train_rate(flags, CAPPED)
            ours = partial(Comparison, "`resnet50`, batch 16, 2 hosts", "samples/s", capped)
            yield [
                ours("An uncapped link", uncapped["samples_per_s"], 95, reading="%"),
                ours("DDP", theirs),
                prediction("the uncapped run", predicted_from_summary(RATE, uncapped), capped),
            ]


def seq2seq(smoke: bool) -> Turns:
    shared = "--model seq2seq --batch-size 32"
    peer_flags = f"{shared} --steps {1 if smoke else 2}"
    predicted: dict[str, float] = {}
    with (
        warm_ddp(peer_flags, CAPPED) as ddp,
        warm_ddp(f"{peer_flags} --powersgd-rank {POWERSGD_RANK}", CAPPED) as hooked_ddp,
    ):
        while True:
            plain, hooked = ddp()["samples_per_s"], hooked_ddp()["samples_per_s"]
            turn = []
            for compression, steps in (("powersgd", 5), ("bf16", 3), ("none", 3)):
                is_powersgd = compression == "powersgd"
                flags = f"{shared} --data synthetic --steps {2 if smoke else steps}"
                flags += f" --compress {compression}"
                flags += f" --powersgd-rank {POWERSGD_RANK}" * is_powersgd
                rate = train_rate(flags, CAPPED)
                work = f"`seq2seq`, batch 32, 2 hosts, `--compress {compression}`"
                ours = partial(Comparison, work, "samples/s", rate)
                turn.append(ours("DDP, uncompressed", plain, 3 if is_powersgd else None))
                if is_powersgd:
                    turn.append(ours(f"DDP, its PowerSGD at rank {POWERSGD_RANK}", hooked))
                # Where the link sets the pace, the machine's drift matters too little to rerun.
                if is_powersgd or flags not in predicted:
                    predicted[flags] = predicted_from_one_host(RATE, flags)
                turn.append(prediction("one host", predicted[flags], rate))
            yield turn
