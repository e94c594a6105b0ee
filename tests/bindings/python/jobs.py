"""Starts Python jobs under mpirun, and runs test cases on every rank of one."""

import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent.parent.parent


def mpirun(ranks, *command, python=sys.executable):
    launcher = shlex.split(os.environ["ROUNDEL_TEST_MPIRUN"])
    return [*launcher, "-np", str(ranks), str(python), *map(str, command)]


def run(command, variables=None, timeout=120, **options):
    return subprocess.run(
        command,
        env=os.environ | (variables or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )


class JobTest(unittest.TestCase):
    """For tests of how a whole job starts or ends."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def script(self, text, name="job.py"):
        (self.folder / name).write_text(textwrap.dedent(text))
        return self.folder / name

    def job(self, ranks, text, **variables):
        return run(mpirun(ranks, self.script(text)), variables, cwd=self.folder)

    def assert_succeeded(self, finished):
        self.assertEqual(finished.returncode, 0, finished.stdout)

    def assert_failed(self, finished, pattern):
        self.assertNotEqual(finished.returncode, 0, finished.stdout)
        self.assertRegex(finished.stdout, pattern)


def main_on_every_rank(rank):
    """Stops at the first failure, since the ranks' later calls would no longer match."""
    runner = unittest.TextTestRunner(
        stream=sys.stderr, failfast=True, verbosity=int(rank == 0), warnings="ignore"
    )
    unittest.main(testRunner=runner)
