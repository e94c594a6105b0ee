"""Counts, with Open MPI's monitoring, the ranks to which each rank sends in a whole run."""

import json
import os
import signal
import struct
import subprocess
import sys
import unittest

import jobs
from jobs import ENDLESS, MPIRUN, TRACED, TRAIN, JobTest

# Put before a rank's program, it makes the rank a node of its own.
ON_OWN_NODE = ["sh", "-c", 'ROUNDEL_HOST_NAME=node$OMPI_COMM_WORLD_RANK exec "$@"', "node"]
MONITORED = [
    *("--mca", "pml_monitoring_enable", "2"),  # MPI's own messages are counted too.
    *("--mca", "pml_monitoring_enable_output", "3"),
    *("--mca", "pml_monitoring_filename", "traffic"),
]
VERSION = subprocess.run([MPIRUN[0], "--version"], capture_output=True, text=True, check=False)


@unittest.skipIf("HYDRA" in VERSION.stdout, "the monitoring is Open MPI's")
class Peers(JobTest):
    def most_peers(self, ranks: int) -> int:
        counts = []
        for rank in range(ranks):
            # These lines count the program's messages, and those inside MPI's collectives. The
            # lines with C say whom a collective concerns, and not to whom anything was sent.
            lines = (self.folder / f"traffic.{rank}.prof").read_text().splitlines()
            peers = {int(line.split()[2]) for line in lines if line.startswith(("E\t", "I\t"))}
            counts.append(len(peers - {rank}))
        print(f"{ranks} ranks send to {min(counts)} to {max(counts)} others", file=sys.stderr)
        self.assertGreater(min(counts), 0)
        return max(counts)

    def train(self, nodes: int) -> int:
        """Trains with validation, checkpoints and a timeline, and returns the most peers."""
        samples = 4 * nodes
        pixels = struct.pack(f"<{samples * 16}f", *(index % 7 for index in range(samples * 16)))
        labels = struct.pack(f"<{samples}q", *(index % 2 for index in range(samples)))
        header = {
            "labels": {"dtype": "I64", "shape": [samples], "data_offsets": [0, len(labels)]},
            "inputs": {
                "dtype": "F32",
                "shape": [samples, 1, 4, 4],
                "data_offsets": [len(labels), len(labels) + len(pixels)],
            },
        }
        text = json.dumps(header).encode()
        content = struct.pack("<Q", len(text)) + text + labels + pixels
        (self.folder / "data.safetensors").write_bytes(content)
        flags = "--model mlp --data data.safetensors --val-data data.safetensors --batch-size 2"
        flags += " --epochs 1 --checkpoint-every 1 --threads 1 --timeline trace.json --out out"
        self.expect(0, *MPIRUN, *MONITORED, "-np", str(nodes), *ON_OWN_NODE, TRAIN, *flags.split())

        out = self.folder / "out"
        self.assertEqual(json.loads((out / "summary.json").read_text())["nodes"], nodes)
        self.assertIn("val_loss", (out / "metrics.jsonl").read_text())
        self.assertTrue(list(out.glob("checkpoint*")))
        return self.most_peers(nodes)

    def test_16_nodes(self) -> None:
        self.assertLessEqual(self.train(16), 12)

    def test_64_nodes(self) -> None:
        self.addCleanup(setattr, jobs, "PATIENCE", jobs.PATIENCE)
        jobs.PATIENCE = 300
        self.assertLessEqual(self.train(64), 24)


class StopRequest(JobTest):
    def test_it_reaches_ranks_that_are_not_neighbours(self) -> None:
        """Rank 3 of 6 is no neighbour of rank 0."""
        job = self.start(*MPIRUN, "-np", "6", *TRACED, *ENDLESS)
        job.wait_for_steps()
        os.kill(job.rank(3), signal.SIGUSR1)
        self.assertEqual(job.finish(), 75, job.output)
        self.assertNotIn("error", job.output)


if __name__ == "__main__":
    unittest.main()
