"""Starts training jobs on small data, disturbs them, and reads what they leave.

ROUNDEL_TEST_MPIRUN and ROUNDEL_TEST_TRAIN name the launcher and the program: see meson.build.
"""

import array
import contextlib
import json
import math
import os
import random
import re
import shlex
import signal
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

TIMEOUT = 120  # Seconds. Only a failing test waits this long.

# Leaves the rank's process id in a file, and holds it back while hold.RANK exists.
RANK_WRAPPER = """
rank=${OMPI_COMM_WORLD_RANK:-0}
echo $$ >"$0/pid.$rank"
while [ -e "$0/hold.$rank" ]; do sleep 0.01; done
exec "$@"
"""


def write_safetensors(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_safetensors(path):
    """Returns the header, and the bytes that follow it."""
    contents = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", contents)[0]
    return json.loads(contents[8:end]), contents[end:]


def tensors_of(path):
    header, data = read_safetensors(path)
    header.pop("__metadata__")
    return {name: data[slice(*entry["data_offsets"])] for name, entry in header.items()}


def record_of(checkpoint):
    return json.loads(read_safetensors(checkpoint)[0]["__metadata__"]["roundel.checkpoint"])


def stopped_step(output):
    (step,) = re.findall(r"saved and stopped at step (\d+)", output)
    return int(step)


def write_dataset(path, count, seed=0, shape=(6,)):
    """Writes samples of four classes that can be told apart, though not perfectly."""
    draw = random.Random(seed)
    labels = array.array("q", (index % 4 for index in range(count)))
    inputs = array.array(
        "f", (draw.gauss(axis == label, 1) for label in labels for axis in range(math.prod(shape)))
    )
    write_samples(path, shape, inputs.tobytes(), labels.tobytes())


def write_samples(path, shape, inputs, labels):
    count, split = len(labels) // 8, len(inputs)
    header = {
        "inputs": {"dtype": "F32", "shape": [count, *shape], "data_offsets": [0, split]},
        "labels": {"dtype": "I64", "shape": [count], "data_offsets": [split, split + len(labels)]},
    }
    write_safetensors(path, header, inputs + labels)


def thread_states(pid):
    """Returns the threads' states as `ps` shows them, or none once the process has gone."""
    states = set()
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                stat = Path(f"/proc/{pid}/task/{thread}/stat").read_text()
                states.add(stat.rpartition(")")[2].split()[0])
    return states


class Results:
    """A run's folder."""

    def __init__(self, path):
        self.path = path

    def checkpoint(self, step):
        return self.path / "checkpoints" / f"step-{step:09}.safetensors"

    def steps(self):
        names = (self.path / "checkpoints").glob("step-*.safetensors")
        return sorted(int(name.stem.removeprefix("step-")) for name in names)

    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    def metrics(self):
        """Returns the lines of metrics.jsonl without their times, which no two runs share."""
        lines = map(json.loads, (self.path / "metrics.jsonl").read_text().splitlines())
        return [line | {"seconds": None, "samples_per_s": None} for line in lines]

    def model(self):
        return (self.path / "model.safetensors").read_bytes()

    def weights(self):
        return array.array("f", read_safetensors(self.path / "model.safetensors")[1])

    def contents(self):
        files = (path for path in self.path.rglob("*") if path.is_file() and path.name != ".lock")
        return {path: path.read_bytes() for path in files}


class Job:
    """A running job. The ranks other than 0 work in a folder of their own, and cannot see --out."""

    def __init__(self, folder, ranks, flags, held=None, variables=None, stdout=None, ignored=()):
        self.notes = Path(tempfile.mkdtemp(dir=folder, prefix="job"))
        if held is not None:
            (self.notes / f"hold.{held}").touch()
        train = [os.environ["ROUNDEL_TEST_TRAIN"], "--threads=1", *shlex.split(flags)]
        command = rank = ["sh", "-c", RANK_WRAPPER, self.notes, *train]
        if ranks > 1:
            command = [*shlex.split(os.environ["ROUNDEL_TEST_MPIRUN"]), "-np", "1", *rank, ":"]
            command += ["-np", str(ranks - 1), "-wdir", self.notes, *rank]
        environment = os.environ | (variables or {})
        # A single rank starts much faster if Open MPI does not launch a daemon for it.
        environment["OMPI_MCA_ess_singleton_isolated"] = "1"
        # What a killed job leaves behind goes with the test's folder.
        environment["TMPDIR"] = environment["OMPI_MCA_btl_vader_backing_directory"] = str(folder)
        # Whatever started the tests may have set these signals to be ignored.
        command = [
            "env",
            "--default-signal=INT,HUP",
            *(f"--ignore-signal={n:d}" for n in ignored),
            *command,
        ]
        with (self.notes / "output").open("w") as output:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout or output,
                stderr=output,
                start_new_session=ranks == 1,
            )

    def output(self):
        return (self.notes / "output").read_text()

    def wait_until(self, condition, pause=0.005):
        end = time.monotonic() + TIMEOUT
        while True:
            too_late = self.process.poll() is not None or time.monotonic() > end
            if condition():
                return
            if too_late:
                raise AssertionError(f"waited in vain; the job said:\n{self.output()}")
            time.sleep(pause)

    def pid(self, rank):
        note = self.notes / f"pid.{rank}"
        self.wait_until(lambda: note.exists() and note.read_text().endswith("\n"))
        return int(note.read_text())

    def status_field(self, rank, name):
        lines = Path(f"/proc/{self.pid(rank)}/status").read_text().splitlines()
        return next(line.split()[1] for line in lines if line.startswith(name + ":"))

    def handles(self, rank, number):
        return int(self.status_field(rank, "SigCgt"), 16) >> (number - 1) & 1

    def signal(self, rank, number=signal.SIGUSR1):
        os.kill(self.pid(rank), number)

    def release(self, rank):
        (self.notes / f"hold.{rank}").unlink()

    def wait(self):
        return self.process.wait(TIMEOUT)

    def wait_for_death(self, pids):
        """Now and then Open MPI 4.1's mpirun hangs after the last rank of a killed job has died."""

        def is_over():
            ranks_are_dead = all(thread_states(pid) <= {"Z"} for pid in pids)
            return ranks_are_dead or self.process.poll() is not None

        self.wait_until(is_over)
        self.end()

    def end(self):
        """mpirun takes its ranks with it if it is asked to end, but not if it is killed."""
        for act in (self.process.poll, self.process.terminate, self.process.kill):
            act()
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self.process.wait(2)


class JobTest(unittest.TestCase):
    """With `self.recipe`, an epoch has seven batches of 6 and one of 5."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        write_dataset(self.folder / "training", 47)
        write_dataset(self.folder / "validation", 41, seed=1)
        self.data = f"--data {self.folder}/training --val-data {self.folder}/validation"
        self.recipe = f"--model mlp {self.data} --global-batch 6 --optimizer adam --dropout 0.2"
        self.endless = f"{self.recipe} --epochs 1000000"
        self.out = Results(self.folder / "out")

    def start(self, ranks, flags, **options):
        job = Job(self.folder, ranks, f"--out out {flags}", **options)
        self.addCleanup(job.end)
        return job

    def finish(self, job, status=0):
        self.assertEqual(job.wait(), status, job.output())
        return job.output()

    def train(self, ranks, flags, status=0, **options):
        return self.finish(self.start(ranks, flags, **options), status)

    def undisturbed(self, ranks, flags):
        self.train(ranks, f"{flags} --out undisturbed")
        return Results(self.folder / "undisturbed")

    def assert_same_run(self, results, expected):
        self.assertTrue(results.model() == expected.model(), "the models differ")
        self.assertEqual(results.metrics(), expected.metrics())
        for key in ("steps", "epochs", "train_loss", "train_samples", "val_loss", "val_samples"):
            self.assertEqual(results.summary()[key], expected.summary()[key], key)

    def assert_refused(self, ranks, flags, *messages, **options):
        before = self.out.contents()
        output = self.train(ranks, flags, 2, **options)
        self.assertEqual(output.count("error: "), 1, output)
        for message in messages:
            self.assertIn(message, output)
        self.assertTrue(self.out.contents() == before, "a refused job changed the folder")
