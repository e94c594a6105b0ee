"""Checks that what worked with release 0.1.0 still works. README.md describes the files.

meson.build sets the variables that name the launcher, the programs and the library.
"""

import array
import hashlib
import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
RUNS = json.loads((HERE / "runs.json").read_text())
SAVED_STEP = 7
# The largest difference that rounding may make to a weight. See README.md.
TOLERANCE = 1e-5


def lines_of(name):
    return [line for line in (HERE / name).read_text().splitlines() if not line.startswith("#")]


def program(name):
    return os.environ[f"ROUNDEL_TEST_{name}"]


def tensors_of(path):
    """The shape and the values of each tensor in a safetensors file of floats."""
    contents = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", contents)[0]
    header, data = json.loads(contents[8:start]), contents[start:]
    del header["__metadata__"]
    return {
        name: (entry["shape"], array.array("f", data[slice(*entry["data_offsets"])]))
        for name, entry in header.items()
    }


class InScratchFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def call(self, *command, ranks=1, status=0, variables=None):
        launcher = [*shlex.split(program("MPIRUN")), "-np", str(ranks)] if ranks > 1 else []
        quick_start = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_pml": "ob1"}
        done = subprocess.run(
            ["timeout", "120", *launcher, *command],
            cwd=self.folder,
            env=os.environ | quick_start | {"TMPDIR": str(self.folder)} | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.assertEqual(done.returncode, status, done.stdout)
        return done.stdout


class Library(InScratchFolder):
    def test_no_file_of_the_release_has_been_edited(self):
        for line in lines_of("SHA256SUMS"):
            checksum, name = line.split()
            with self.subTest(name):
                self.assertEqual(hashlib.sha256((HERE / name).read_bytes()).hexdigest(), checksum)

    def test_the_c_program_runs(self):
        self.call(program("RELEASE_C"), ranks=2)

    def test_the_cpp_program_runs(self):
        self.call(program("RELEASE_CPP"), ranks=2)

    def test_every_symbol_is_still_exported(self):
        exported = self.call("nm", "-D", "--defined-only", program("LIBRARY")).split()
        self.assertEqual(set(lines_of("symbols.txt")) - set(exported), set())


class Trainer(InScratchFolder):
    def test_a_program_reads_the_same_from_a_graph(self):
        self.call(program("RELEASE_TRAINER"), "inspect")

    def test_train_accepts_every_flag(self):
        for line in lines_of("train_flags.txt"):
            with self.subTest(line):
                # The error names the first fault, so all before the last word were accepted.
                output = self.call(program("TRAIN"), *line.split(), "--last-word", status=2)
                self.assertIn("--last-word: is not a flag", output)

    def test_roundel_offers_every_command_and_flag(self):
        for command, *flags in map(str.split, lines_of("tool_flags.txt")):
            with self.subTest(command):
                offered = re.findall(r"-[\w-]+", self.call(program("TOOL"), command, "--help"))
                self.assertEqual(set(flags) - set(offered), set())

    def test_every_variable_is_still_read(self):
        command = [program("RELEASE_TRAINER"), "--data", "patterns", "--steps", "0"]
        for prefix in ("ROUNDEL_", "HOROVOD_"):
            with self.subTest(prefix):
                lines = [line for line in lines_of("variables.txt") if line.startswith(prefix)]
                good = dict(line.split("=") for line in lines)
                output = self.call(*command, "--out", prefix, variables=good)
                self.assertNotIn("is not a setting", output)
                self.assertIn('"ph"', (self.folder / "trace.json").read_text())
                (self.folder / "trace.json").unlink()

                # A variable that is ignored would pass so far. Any text is a name or a path.
                for name in good:
                    if not name.endswith(("_NAME", "_TIMELINE")):
                        output = self.call(*command, status=2, variables={name: "?"})
                        self.assertIn(f'{name}="?" is not valid', output)

    def train(self, name, *more):
        """Trains into the folder `name`, and expects the weights that the release reached."""
        flags = ["--data", "patterns", "--threads", "1", "--out", name, *RUNS[name].split(), *more]
        self.call(program("RELEASE_TRAINER"), *flags, ranks=2)
        found = tensors_of(self.folder / name / "model.safetensors")
        expected = tensors_of(HERE / "runs" / f"{name}-final.safetensors")
        self.assertEqual(found.keys(), expected.keys())
        for tensor, (shape, values) in expected.items():
            self.assertEqual(found[tensor][0], shape, tensor)
            for ours, theirs in zip(found[tensor][1], values, strict=True):
                self.assertAlmostEqual(ours, theirs, delta=TOLERANCE, msg=tensor)
        return json.loads((self.folder / name / "summary.json").read_text())

    def test_its_runs_resume_to_the_same_weights(self):
        for name in RUNS:
            with self.subTest(name):
                shutil.copytree(HERE / "runs" / name, self.folder / name)
                self.assertEqual(self.train(name, "--resume")["resumed_from"], SAVED_STEP)

    def test_new_runs_reach_the_same_weights(self):
        for name in RUNS:
            with self.subTest(name):
                self.assertIsNone(self.train(name)["resumed_from"])


if __name__ == "__main__":
    unittest.main()
