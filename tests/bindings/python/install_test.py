"""Builds one wheel from a git URL, and trains with it in a new environment of each Python."""

import os
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from jobs import SOURCE, JobTest, mpirun, run

PYTHONS = sys.argv[1:]
for variable in "ROUNDEL_LIBRARY", "PYTHONPATH":
    os.environ.pop(variable, None)


def must(*command, **options):
    finished = run(list(map(str, command)), timeout=600, **options)
    if finished.returncode != 0:
        raise AssertionError(finished.stdout)


class Install(JobTest):
    @classmethod
    def setUpClass(cls):
        cls.top = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.top)
        # A repository of its own holds the edits that have not been committed too.
        cls.source = cls.top / "source"
        for part in "src", "include", "cuda", "tools":
            shutil.copytree(SOURCE / part, cls.source / part)
        for part in "meson.build", "meson_options.txt", "pyproject.toml", "README.md", "LICENSE":
            shutil.copy(SOURCE / part, cls.source)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for words in ["init"], ["add", "."], ["commit", "-m", "Test"]:
            must(*git, *words, cwd=cls.source)
        cls.pythons = []
        for index, python in enumerate(PYTHONS):
            must(python, "-m", "venv", "--system-site-packages", cls.top / f"env{index}")
            cls.pythons.append(cls.top / f"env{index}/bin/python")
        quick = [
            "--config-settings=setup-args=-Dcuda=disabled",
            "--config-settings=setup-args=-Doptimization=0",
        ]
        url = f"git+file://{cls.source}"
        must(cls.pythons[0], "-m", "pip", "wheel", "--no-deps", *quick, url, cwd=cls.top)
        (cls.wheel,) = cls.top.glob("*.whl")
        for python in cls.pythons:
            must(python, "-m", "pip", "install", cls.wheel)

    def test_ddp_trains_with_each_pytorch(self):
        for python in self.pythons:
            command = mpirun(2, SOURCE / "docs/examples/train_ddp.py", python=python)
            finished = run(command, cwd=self.folder)
            self.assert_succeeded(finished)
            for rank in 0, 1:
                self.assertIn(f"rank {rank}: y = 3.00 x + 1.00", finished.stdout)

    def test_the_launcher_runs_a_horovod_script(self):
        # Unbuffered, Python writes each argument of print by itself, and mpirun tags each piece.
        script = self.script("import horovod.torch as hvd; hvd.init(); print(f'size {hvd.size()}')")
        python = self.pythons[0]
        finished = run([python.with_name("roundel-horovodrun"), "-np", "2", python, script])
        self.assert_succeeded(finished)
        self.assertEqual(finished.stdout.count("size 2"), 2, finished.stdout)
        self.assert_failed(run([python, "-c", "import horovod"]), "No module named 'horovod'")

    def test_without_mpi_the_build_says_what_to_install(self):
        hidden = self.script("[binaries]\npkgconfig = 'false'\npkg-config = 'false'\n", "no.ini")
        wrapper = self.script("#!/bin/sh\nexit 1\n", "mpicxx")
        wrapper.chmod(0o755)
        for name in "mpic++", "mpiCC", "mpiicpc":
            (self.folder / name).symlink_to(wrapper)
        command = ["meson", "setup", "--native-file", hidden, self.folder / "build", self.source]
        finished = run(command, {"PATH": f"{self.folder}:{os.environ['PATH']}"})
        self.assert_failed(finished, "Roundel needs MPI.*apt install .*libopenmpi-dev")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
