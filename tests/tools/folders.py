"""Made-up run folders, and a way to call `roundel` among them."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

TOOL = os.environ["ROUNDEL_TEST_TOOL"]
SPLIT = {"data": 1.0, "compute": 90.0, "exchange": 0.0, "wait": 0.0, "update": 9.0}


def old_summary(ranks=2, **changes):
    """With the fields of the first release. A step takes 100 ms."""
    summary = {"version": "0.1.0", "model": "cnn", "ranks": ranks, "nodes": 1, "device": "cpu"}
    summary |= {"steps": 200, "global_batch": 10 * ranks, "samples_per_s": 100 * ranks}
    return summary | {"val_accuracy": 0.875, "step_ms": SPLIT, "resumed_from": None} | changes


def new_summary(ranks=2, split=SPLIT, **changes):
    fields = {
        "step_ms_by_rank": [{"rank": rank, "host": f"n{rank}"} | split for rank in range(ranks)],
        "verdict": {"limit": "none", "text": "All is well."},
        "buckets": [{"bytes": 1.448e6, "ready_ms": 90}],
    }
    return old_summary(ranks, **fields | changes)


def metrics(count=4, **changes):
    line = {"kind": "steps", "lr": 0.1, "samples_per_s": 200, "val_loss": None}
    return "".join(
        json.dumps(line | {"step": 50 * number, "train_loss": 1 / number} | changes) + "\n"
        for number in range(1, count + 1)
    )


class InFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def make_run(self, name, summary, lines=None):
        run = self.folder / name
        run.mkdir()
        if summary is not None:
            text = summary if isinstance(summary, str) else json.dumps(summary)
            (run / "summary.json").write_text(text)
        (run / "metrics.jsonl").write_text(metrics() if lines is None else lines)
        return run

    def roundel(self, *words, status=0, **variables):
        done = subprocess.run(
            [TOOL, *words],
            cwd=self.folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done
