"""The index of a data set in whole jobs. Usage: indexes_test.py [CLASS[.TEST]...]

ROUNDEL_TEST_FILE_FAULTS names the library that logs the operations on the data.
"""

import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import unittest
from pathlib import Path

from jobs import TIMEOUT, JobTest, record_of

sys.path.insert(0, str(Path(__file__).parents[2] / "models"))
from pictures import write_png  # noqa: E402


class Indexes(JobTest):
    def setUp(self):
        super().setUp()
        self.folder = self.folder.resolve()
        self.shard = self.folder / "data/train.tar"
        write_png(self.folder / "data/image.png", 4, 4, (9, 0, 0), 0)
        image = (self.folder / "data/image.png").read_bytes()
        with tarfile.open(self.shard, "w") as shard:
            for key in range(1000):
                for ending, contents in (("cls", b"%d" % (key % 3)), ("png", image)):
                    member = tarfile.TarInfo(f"{key}.{ending}")
                    member.size = len(contents)
                    shard.addfile(member, io.BytesIO(contents))

    def run_on(self, *nodes):
        """Each node is its ranks, cache and data. Returns the output, and the reads of the data."""
        shutil.rmtree(self.out.path, ignore_errors=True)
        log = self.folder / "operations"
        log.write_text("")
        command = shlex.split(os.environ["ROUNDEL_TEST_MPIRUN"])
        for number, (ranks, cache, data) in enumerate(nodes):
            command += [":"] * (number > 0) + ["-np", str(ranks), "env"]
            command += [f"ROUNDEL_HOST_NAME=node{number}", f"ROUNDEL_CACHE={self.folder / cache}"]
            command += [f"LD_PRELOAD={os.environ['ROUNDEL_TEST_FILE_FAULTS']}"]
            command += [f"ROUNDEL_TEST_FAULT_FOLDER={self.folder}", f"ROUNDEL_TEST_FAULT_LOG={log}"]
            command += [os.environ["ROUNDEL_TEST_TRAIN"], "--data", data, "--out", self.out.path]
            command += ["--model=mlp", "--threads=1", "--global-batch=8", "--steps=1"]
        job = subprocess.run(
            command,
            env=os.environ | {"TMPDIR": str(self.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT,
            check=False,
        )
        self.assertEqual(job.returncode, 0, job.stdout)
        return job.stdout, log.read_text().count("pread64 data/train.tar")

    def identity(self):
        return record_of(self.out.checkpoint(1))["run"]["data"]

    def test_a_job_reads_its_data_once_whatever_its_ranks_and_caches(self):
        _, alone = self.run_on((1, "alone", self.shard))
        expected = self.identity()
        nodes = [(4, "first", self.shard), (2, "second", self.shard), (2, "first", self.shard)]
        output, together = self.run_on(*nodes)
        self.assertLessEqual(together, 1.2 * alone)
        self.assertNotIn("index", output)
        self.assertEqual(self.identity(), expected)
        [original], [copy] = ((self.folder / name).glob("*.index") for name in ("first", "second"))
        self.assertTrue(copy.read_bytes() == original.read_bytes())

        with copy.open("r+b") as damaged:
            damaged.write(b"damage")
        moved = shutil.copy(self.shard, self.folder / "data/moved.tar")
        output, again = self.run_on((1, "first", self.shard), nodes[1], (1, "third", moved))
        self.assertLess(again, alone)
        self.assertEqual(output.count("its checksum is wrong), so it is copied from rank 0"), 1)
        self.assertTrue(copy.read_bytes() == original.read_bytes())
        self.assertEqual(self.identity(), expected)


if __name__ == "__main__":
    unittest.main(verbosity=2)
