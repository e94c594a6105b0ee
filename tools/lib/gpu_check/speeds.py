"""Describes the comparison of Roundel's training speed with PyTorch's."""

from typing import Any

Figures = dict[str, Any]

# The runs that Roundel is timed in, by their names in the report, and the flags of each.
ALGORITHMS = {"roundel": [], "nondeterministic": ["--nondeterministic"]}


def compare(summaries: Figures, peer: Figures, batch: str) -> str:
    rate = summaries["roundel"]["samples_per_s"]
    others = []
    if "nondeterministic" in summaries:
        others.append(f"--nondeterministic {summaries['nondeterministic']['samples_per_s']:,.0f}")
    others.append(peer.get("absent") or f"PyTorch {peer['samples_per_s'][batch]:,.0f}")
    return f"{rate:,.0f} samples/s at batch {batch} ({', '.join(others)})"


def judge_speed(summaries: Figures, peer: Figures, batch: str) -> str:
    if "absent" in peer:
        return "the target of PyTorch's speed cannot be judged"
    default, free = (
        summaries[name]["samples_per_s"] / peer["samples_per_s"][batch] for name in ALGORITHMS
    )
    verdict = (
        "met" if default >= 1 else "met only with --nondeterministic" if free >= 1 else "MISSED"
    )
    return f"at {default:.2f} and {free:.2f} of PyTorch's speed, the target is {verdict}"
