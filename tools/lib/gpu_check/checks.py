"""The checks. Each returns a line about what it found, or raises why it did not pass."""

import array
import importlib.util
import json
import math
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from installation import cuda_roots
from runner import CheckFailed, ProgramFailed, Runner
from speeds import ALGORITHMS, Figures, compare, judge_speed

TARGET_ACCURACY = 0.90
TARGET_OVERHEAD_US = 50
# The tolerance is a share of the distance that training moved the weights. Rounding that tips a
# max-pool the other way stays far below it, but leaving out one rank's gradient does not.
WEIGHT_TOLERANCE = 0.01
SHORT_RUN = (
    "--data synthetic --image-size 16 --global-batch 50 --steps 10 --lr 0.02 --schedule constant "
    "--dropout 0.2 --clip-norm 5 --no-tf32 --threads 1"
).split()
SPEED_BATCH = "128"  # ResNet-50 fits in 16 GB with it, in PyTorch too.
GPT2_BATCH = "8"  # A sample has 1,024 tokens.
# Kills the rank once the folder $0 has a checkpoint. The shell stays, so that mpirun notices
# nothing and the other rank has to, as when a node is lost.
KILL_AFTER_A_CHECKPOINT = """"$@" &
mpirun_lives() { sleep 0.1; kill -0 $PPID 2>/dev/null; }
while mpirun_lives && ! ls "$0"/checkpoints/step-*.safetensors >/dev/null 2>&1; do :; done
kill -KILL $! && echo "the rank has been killed"
while mpirun_lives; do :; done"""
SANITIZED_TESTS = (
    *("EveryLayer.Matches*", "Network.Keeps*", "Network.Reads*", "Optimizer.*"),
    "Transformer.IsClose*",
    # In TF32, bf16 and fp16.
    *(f"EveryLayer*.IsClose*/{case}" for case in ("bottleneck", "wide_branches", "cnn", "seq2seq")),
)

Ranks = Sequence[dict[str, str]]


class NotApplicable(Exception):
    """The host is fine, but has nothing for this check to run on."""


class Trained(NamedTuple):
    summary: dict[str, Any]
    weights: Sequence[float]


def last_json(output: str) -> dict[str, Any]:
    lines = re.findall(r"^\{.*\}$", output, re.M)
    if not lines:
        raise CheckFailed("the program printed no result")
    return dict(json.loads(lines[-1]))


def count_passed(output: str) -> str:
    passed = re.search(r"^\[  PASSED  \] ([1-9]\d*) tests?", output, re.M)
    if passed is None:
        raise CheckFailed("no test ran")
    return f"{passed[1]} tests passed"


def ranks_on(path: str, count: int) -> list[dict[str, str]]:
    return [{"ROUNDEL_GPU_PATH": path} for _ in range(count)]


class Checks:
    def __init__(self, runner: Runner, data: Path, scratch: Path) -> None:
        self.figures: dict[str, Any] = {}
        self._runner = runner
        self._installation = runner.installation
        self._data = data
        self._scratch = scratch
        self._runs = 0

    def host(self) -> str:
        self.figures["libraries"] = {
            name: path and str(path) for name, path in self._installation.cuda_libraries.items()
        }
        self.figures["gpus"] = gpus = self._gpus()
        return ", ".join(f"{gpus.count(model)} x {model}" for model in dict.fromkeys(gpus))

    def cpu(self) -> str:
        summary = self._on_the_cpu[1].summary
        return f"2 ranks trained {summary['steps']} steps, to a loss of {summary['train_loss']:.3f}"

    def kernels(self) -> str:
        self._gpus()
        return count_passed(self._runner.run(self._installation.command("kernel_tests")))

    def resnet_values(self) -> str:
        self._gpus()
        environment = {"ROUNDEL_TEST_RESNET_BATCH": SPEED_BATCH} | self._installation.environment
        chosen = "--gtest_filter=ResNetSizes.*" + os.getenv("ROUNDEL_TEST_RESNET_LAYER", "")
        output = self._runner.run(
            [*self._installation.command("kernel_tests"), chosen], environment
        )
        return f"at batch {environment['ROUNDEL_TEST_RESNET_BATCH']}: {count_passed(output)}"

    def collectives(self) -> str:
        self._gpus()
        return self._run_suite([{}])

    def accuracy(self) -> str:
        self._gpus()
        if not self._data.exists():
            raise CheckFailed(f"Fashion-MNIST is not at {self._data}; name its folder with --data")
        summary = self._train([{}], "cuda", ["--data", str(self._data)]).summary
        self.figures["accuracy"] = summary
        found = f"{summary['val_accuracy']:.2%} after {summary['seconds']:.1f} s of training"
        if summary["val_accuracy"] < TARGET_ACCURACY:
            raise CheckFailed(f"{found}; the target is {TARGET_ACCURACY:.0%}")
        return found

    def jpeg(self) -> str:
        self._gpus()
        folder = str(self._scratch / "jpeg")
        self._runner.run([*self._installation.command("write_jpegs"), folder])
        flags = [*SHORT_RUN, "--data", folder]
        deviation = self._deviation([{}], flags, self._train_on_the_cpu(flags))
        return f"weights within {deviation:.1e} of the CPU's"

    def killed_rank(self) -> str:
        path, ranks = self._two_ranks()
        out = self._scratch / "killed"
        train = [*self._installation.command("train"), "--device", "cuda", "--out", str(out)]
        try:
            self._runner.run_on_ranks(
                [own | {"ROUNDEL_DEAD_AFTER": "5s"} for own in ranks],
                [*train, *SHORT_RUN, "--steps", "1000000", "--checkpoint-every", "5"],
                last_under=["sh", "-c", KILL_AFTER_A_CHECKPOINT, str(out)],
            )
        except ProgramFailed as failure:
            if not re.search(r"has been killed\n.*error: ", failure.output, re.S):
                raise
        else:
            raise CheckFailed("the job ended with status 0 though a rank was killed")
        saved = max(int(file.stem[5:]) for file in out.glob("checkpoints/step-*.safetensors"))
        output = self._runner.run_on_ranks(ranks, [*train, "--resume", "--steps", str(saved + 5)])
        if not re.search(rf"resum.* step {saved}\b", output):
            raise CheckFailed(f"the next job did not resume from step {saved}")
        return f"on the path {path} the job ended with an error, and resumed from step {saved}"

    def python(self) -> str:
        path, ranks = self._two_ranks()
        if importlib.util.find_spec("numpy") is None:
            raise NotApplicable(f"{sys.executable} has no NumPy")
        found = f"on the path {path}, DLPack: {self._run_python(ranks, 'gpu_test.py')}; PyTorch: "
        if importlib.util.find_spec("torch") is None:
            return f"{found}skipped, since {sys.executable} has none"
        probe = [sys.executable, "-c", "import torch; print('CUDA:', torch.cuda.is_available())"]
        if "CUDA: True" not in self._runner.run(probe, dict(os.environ)):
            return f"{found}skipped, since this PyTorch cannot use CUDA"
        return found + self._run_python(ranks, "gpu_torch_test.py")

    def shared_mpi(self) -> str:
        return self._train_and_run_suite([self._on_one_card() | own for own in ranks_on("mpi", 2)])

    def shared_nccl(self) -> str:
        # NCCL refuses two ranks on one card, unless it takes them to be on different hosts.
        common = self._on_one_card() | {"ROUNDEL_GPU_PATH": "nccl", "NCCL_NET": "Socket"}
        return self._train_and_run_suite([common | {"NCCL_HOSTID": f"r{rank}"} for rank in (0, 1)])

    def all_gpus(self) -> str:
        count = len(self._gpus())
        if count == 1:
            raise NotApplicable("this host has one GPU")
        worst = max(self._deviation(ranks_on(path, count)) for path in ("nccl", "nccl+mpi", "mpi"))
        suite = self._run_suite([{}] * count)
        return f"{count} ranks, 3 paths: weights within {worst:.1e} of the CPU's; {suite}"

    def overhead(self) -> str:
        count = len(self._gpus())
        if count == 1:
            raise NotApplicable("this host has one GPU, and with one rank NCCL moves nothing")
        command = self._installation.command("allreduce_overhead")
        times = last_json(self._runner.run_on_ranks(ranks_on("nccl", count), command))
        self.figures["overhead"] = times | {"ranks": count}
        added = times["roundel_us"] - times["nccl_us"]
        verdict = "met" if added < TARGET_OVERHEAD_US else "MISSED"
        return (
            f"{added:.1f} us added to ncclAllReduce's {times['nccl_us']} us for {times['bytes']} "
            f"bytes on {count} GPUs; the target of {TARGET_OVERHEAD_US} us is {verdict}"
        )

    def throughput(self) -> str:
        self._gpus()
        data = str(self._data) if self._data.exists() else "synthetic"
        flags = ["--data", data, "--steps", "200", "--lr", "0.001"]
        ours = {batch: self._speeds([*flags, "--batch-size", batch]) for batch in ("256", "2048")}
        self.figures["throughput"] = figures = {
            name: {batch: runs[name] for batch, runs in ours.items()} for name in ALGORITHMS
        }
        figures["pytorch"] = peer = self._pytorch("cnn", "fp32", "200", *ours)
        return "cnn: " + "; ".join(compare(runs, peer, batch) for batch, runs in ours.items())

    def resnet50(self) -> str:
        line, figures = self._in_16_bits("resnet50", "50", ALGORITHMS)
        return f"{line}; {judge_speed(figures, figures['pytorch'], SPEED_BATCH)}"

    def seq2seq(self) -> str:
        return self._in_16_bits("seq2seq", "100", ["roundel"])[0]  # It has no convolution.

    def gpt2(self) -> str:
        return self._in_16_bits("gpt2", "20", ["roundel"], GPT2_BATCH)[0]

    def sanitizer(self) -> str:
        self._gpus()
        folders = [os.getenv("PATH", ""), *(str(root / "bin") for root in cuda_roots())]
        program = shutil.which("compute-sanitizer", path=":".join(folders))
        if program is None:
            raise CheckFailed("compute-sanitizer is neither on the PATH nor in the CUDA toolkit")
        # NVIDIA's libraries probe for features with calls that are meant to fail.
        memcheck = [program, "--tool=memcheck", "--report-api-errors=no", "--error-exitcode=99"]
        chosen = "--gtest_filter=" + ":".join(SANITIZED_TESTS)
        kernels = self._runner.run([*memcheck, *self._installation.command("kernel_tests"), chosen])
        suite = self._run_suite(ranks_on("mpi", 1), memcheck)
        return f"no memory error; kernels: {count_passed(kernels)}; collectives: {suite}"

    @cached_property
    def _inventory(self) -> tuple[list[str], list[str]]:
        """The GPUs' models, and whatever keeps them from being used."""
        gpus, problems = [], []
        missing = self._installation.missing_libraries()
        if not any(name.startswith("libcudart") for name in missing):
            try:
                output = self._runner.run(self._installation.command("list_gpus"))
                gpus = re.findall(r"^gpu: (.*)$", output, re.M)
            except CheckFailed as failure:
                problems.append(str(failure).removeprefix("status 1: error: "))
        if missing:
            problems.append(f"this host lacks {', '.join(missing)} (see LD_LIBRARY_PATH)")
        return gpus, problems

    def _gpus(self) -> list[str]:
        gpus, problems = self._inventory
        if problems:
            raise CheckFailed("; ".join(problems))
        return gpus

    def _speeds(self, flags: Sequence[str], names: Iterable[str] = ALGORITHMS) -> Figures:
        return {
            name: self._train([{}], "cuda", [*flags, *ALGORITHMS[name]]).summary for name in names
        }

    def _pytorch(self, *arguments: str) -> Figures:
        # PyTorch gets the host's own environment, without the bundle's libraries.
        script = str(Path(__file__).with_name("pytorch_peer.py"))
        command = [sys.executable, "-B", script, "cuda", *arguments]
        return last_json(self._runner.run(command, dict(os.environ)))

    def _in_16_bits(
        self, model: str, steps: str, names: Iterable[str], batch: str = SPEED_BATCH
    ) -> tuple[str, Figures]:
        self._gpus()
        flags = ["--model", model, "--data", "synthetic", "--batch-size", batch]
        flags += ["--steps", steps, "--lr", "0.001", "--dtype"]
        try:
            dtype, figures = "bf16", self._speeds([*flags, "bf16"], names)
        except CheckFailed as failure:
            if "Use fp16" not in str(failure):
                raise
            dtype, figures = "fp16", self._speeds([*flags, "fp16"], names)
        self.figures[model] = figures
        figures["pytorch"] = self._pytorch(model, dtype, steps, batch)
        return f"{dtype}: {compare(figures, figures['pytorch'], batch)}", figures

    def _two_ranks(self) -> tuple[str, Ranks]:
        """Returns the best GPU path that this host has for two ranks, and their variables."""
        if len(self._gpus()) > 1:
            return "nccl", ranks_on("nccl", 2)
        return "mpi", [self._on_one_card() | own for own in ranks_on("mpi", 2)]

    def _run_python(self, ranks: Ranks, test: str) -> str:
        installation = self._installation
        folders = [str(installation.python_package.parent), os.getenv("PYTHONPATH", "")]
        variables = {
            "ROUNDEL_LIBRARY": str(installation.programs["library"]),
            "PYTHONPATH": ":".join(filter(None, folders)),
        }
        command = installation.command_for(Path(sys.executable))
        command += ["-B", str(installation.python_tests / test)]
        output = self._runner.run_on_ranks([own | variables for own in ranks], command)
        if (ran := re.search(r"Ran ([1-9]\d*) tests?", output)) is None:
            raise CheckFailed("no test ran")
        return f"{ran[1]} tests passed"

    def _on_one_card(self) -> dict[str, str]:
        self._gpus()
        first = os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        return {"CUDA_VISIBLE_DEVICES": first, "ROUNDEL_SHARE_GPUS": "true"}

    def _run_suite(self, ranks: Ranks, under: Sequence[str] = ()) -> str:
        command = [*under, *self._installation.command("conformance"), "--gtest_color=no"]
        return count_passed(self._runner.run_on_ranks(ranks, command))

    def _train(self, ranks: Ranks, device: str, flags: Sequence[str]) -> Trained:
        self._runs += 1
        out = self._scratch / str(self._runs)
        command = [*self._installation.command("train"), "--device", device, "--out", str(out)]
        self._runner.run_on_ranks(ranks, [*command, *flags])
        summary = json.loads((out / "summary.json").read_text())
        asked = (device, len(ranks), ranks[0].get("ROUNDEL_GPU_PATH", summary["gpu_path"]))
        if (found := (summary["device"], summary["ranks"], summary["gpu_path"])) != asked:
            raise CheckFailed(f"train ran with {found} as device, ranks and path, not {asked}")
        model = (out / "model.safetensors").read_bytes()
        return Trained(summary, array.array("f", model[8 + int.from_bytes(model[:8], "little") :]))

    @cached_property
    def _on_the_cpu(self) -> tuple[Trained, Trained]:
        return self._train_on_the_cpu(SHORT_RUN)

    def _train_on_the_cpu(self, flags: Sequence[str]) -> tuple[Trained, Trained]:
        """A run's start and its end."""
        start = self._train([{}], "cpu", [*flags, "--steps", "0"])
        end = self._train([{}, {}], "cpu", flags)
        if not math.dist(start.weights, end.weights) > 0:
            raise CheckFailed("training on the CPU did not move the weights")
        return start, end

    def _deviation(
        self,
        ranks: Ranks,
        flags: Sequence[str] = SHORT_RUN,
        on_the_cpu: tuple[Trained, Trained] | None = None,
    ) -> float:
        start, expected = on_the_cpu or self._on_the_cpu
        found = self._train(ranks, "cuda", flags)
        moved = math.dist(start.weights, expected.weights)
        deviation = math.dist(found.weights, expected.weights) / moved
        if not deviation < WEIGHT_TOLERANCE:
            path = found.summary["gpu_path"]
            raise CheckFailed(f"on the path {path} the weights are {deviation:.1%} off the CPU's")
        return deviation

    def _train_and_run_suite(self, ranks: Ranks) -> str:
        deviation = self._deviation(ranks)
        return f"weights within {deviation:.1e} of the CPU's; {self._run_suite(ranks)}"


class Check(NamedTuple):
    name: str
    seconds: int  # Its share of the time. What it leaves goes to those after it.
    run: Callable[[Checks], str]


ALL_CHECKS = (
    Check("host", 10, Checks.host),
    Check("cpu", 10, Checks.cpu),
    Check("kernels", 35, Checks.kernels),
    Check("resnet-values", 40, Checks.resnet_values),
    Check("collectives", 15, Checks.collectives),
    Check("accuracy", 25, Checks.accuracy),
    Check("jpeg", 15, Checks.jpeg),
    Check("overhead", 10, Checks.overhead),
    Check("throughput", 30, Checks.throughput),
    Check("resnet50", 60, Checks.resnet50),
    Check("seq2seq", 20, Checks.seq2seq),
    Check("gpt2", 45, Checks.gpt2),
    Check("shared-mpi", 25, Checks.shared_mpi),
    Check("all-gpus", 55, Checks.all_gpus),
    Check("shared-nccl", 30, Checks.shared_nccl),
    Check("killed-rank", 25, Checks.killed_rank),
    Check("python", 35, Checks.python),
    Check("sanitizer", 55, Checks.sanitizer),
)
