"""Runs the program of planted.cpp. meson.build names it, and puts ../cluster on the path."""

import json
import os
from typing import Any

from jobs import MPIRUN, Job, JobTest

PHASES = ("data", "compute", "exchange", "wait", "update")
PLANTED = os.environ["ROUNDEL_TEST_PLANTED"]
NAPS = "--data naps --batch-size 1 --threads 1 --lr 0.01 --schedule constant --out out".split()


class PlantedTest(JobTest):
    def train(self, ranks: int, flags: str, status: int = 0, **variables: str) -> Job:
        command = [*MPIRUN, "-np", str(ranks), PLANTED, *NAPS, *flags.split()]
        return self.expect(status, *command, **variables)

    def read(self, name: str = "out/summary.json") -> Any:
        return json.loads((self.folder / name).read_text(encoding="utf-8"))
