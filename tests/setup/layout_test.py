"""The rules of the source tree: what a folder may include, and how many files it holds."""

import collections
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
PRODUCT = ["src", "cuda", "tools/roundel"]


def files_under(*folders):
    for folder in folders:
        for file in (SOURCE / folder).rglob("*"):
            if file.is_file() and "__pycache__" not in file.parts:
                yield file.relative_to(SOURCE)


class Folders(unittest.TestCase):
    def test_none_is_crowded(self):
        files = files_under("src", "include", "cuda", "tools", "tests", "docs")
        counts = collections.Counter(file.parent for file in files)
        self.assertEqual({folder: count for folder, count in counts.items() if count > 32}, {})

    def test_each_declares_what_it_may_include(self):
        files = list(files_under(*PRODUCT))
        builds = "".join((SOURCE / f).read_text() for f in files if f.name == "meson.build")
        declared = set(re.findall(r"'([\w/]+)': \[", builds))
        with_code = {str(f.parent) for f in files if f.suffix in {".cpp", ".hpp", ".cu", ".cuh"}}
        self.assertEqual(with_code - declared, set())


class WrongIncludes(unittest.TestCase):
    """Builds the check, which every build runs, in a copy of the library."""

    @classmethod
    def setUpClass(cls):
        cls.copy = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.copy)
        for part in ["src", "include", "cuda", "tools"]:
            shutil.copytree(SOURCE / part, cls.copy / part)
        for part in ["meson.build", "meson_options.txt"]:
            shutil.copy(SOURCE / part, cls.copy)
        options = ["-Dcuda=disabled", "-Dtrainer=disabled", "-Dtests=disabled"]
        subprocess.check_output(["meson", "setup", "build", *options], cwd=cls.copy, timeout=100)

    def ninja(self, *arguments):
        command = ["ninja", "-C", self.copy / "build", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)

    def assert_refused(self, name, text, message):
        self.assertEqual(self.ninja("includes-checked").returncode, 0)
        file = self.copy / name
        before = file.read_text()
        self.addCleanup(file.write_text, before)
        file.write_text(before + text)
        # The file system's clock may be too coarse to tell this from the check just made.
        os.utime(self.copy / "build/includes-checked", (1, 1))
        result = self.ninja("includes-checked")
        self.assertNotEqual(result.returncode, 0)
        self.assertRegex(result.stdout, message)

    def test_the_default_build_runs_the_check(self):
        self.assertIn("check_includes.py", self.ninja("-t", "commands").stdout)

    def test_the_protocol_may_not_reach_the_transport(self):
        self.assert_refused(
            "src/comm/protocol/negotiator.hpp",
            '#include "comm/transport/communicator.hpp"\n',
            r"negotiator.hpp:\d+: error: this includes from src/comm/transport",
        )

    def test_nor_by_a_relative_path(self):
        self.assert_refused(
            "src/comm/protocol/negotiator.cpp",
            '#include "../engine/engine.hpp"\n',
            "includes from src/comm/engine",
        )

    def test_two_folders_may_not_allow_each_other(self):
        self.assert_refused(
            "src/base/meson.build",
            "may_include += {'src/base': ['src/comm/protocol']}\n",
            "may include each other",
        )


if __name__ == "__main__":
    unittest.main()
