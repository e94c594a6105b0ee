"""A file system that fails or stalls. Usage: file_faults_test.py [CLASS[.TEST]...]

ROUNDEL_TEST_FILE_FAULTS names the library that injects the faults: see file_faults.cpp.
"""

import collections
import errno
import os
import random
import shutil
import signal
import sys
import tarfile
import unittest
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobs import Job, JobTest, Results, record_of, stopped_step, tensors_of, write_dataset

sys.path.insert(0, str(Path(__file__).parents[2] / "models"))
from pictures import write_png  # noqa: E402

STALL = 0


def is_sound(checkpoint):
    expected = record_of(checkpoint)["tensors"]
    return all(zlib.crc32(v) == expected[k]["crc32"] for k, v in tensors_of(checkpoint).items())


class FaultTest(JobTest):
    """It trains on a folder of 24 images, four steps an epoch, and validates on a tar shard."""

    def setUp(self):
        super().setUp()
        self.folder = self.folder.resolve()
        self.images = self.folder / "data/images"
        for index in range(24):
            self.write_image(self.images / f"{index % 2}/{index}.png", index)
        with tarfile.open(self.folder / "data/held.tar", "w") as shard:
            for index in range(100, 112):
                self.write_image(self.folder / "png", index)
                (self.folder / "cls").write_text(str(index % 2))
                for ending in ("cls", "png"):
                    shard.add(self.folder / ending, f"{index}.{ending}")
        self.recipe = f"{self.recipe_in(self.folder)} --epochs 8"

    @staticmethod
    def write_image(path, index):
        write_png(path, 4, 4, (15 * (index % 2), 0, 0), index)

    @staticmethod
    def recipe_in(folder):
        data = f"--data {folder}/data/images --val-data {folder}/data/held.tar"
        return f"--model mlp {data} --global-batch 6 --optimizer adam --lr 0.02"

    @staticmethod
    def fault(folder, operation="", code=errno.EIO, span="operation", skip=0):
        return {
            "LD_PRELOAD": os.environ["ROUNDEL_TEST_FILE_FAULTS"],
            "ROUNDEL_FILE_RETRY": "0.05",
            "ROUNDEL_TEST_FAULT_FOLDER": str(folder),
            "ROUNDEL_TEST_FAULT_LOG": str(folder / "operations"),
            "ROUNDEL_TEST_FAULT": operation,
            "ROUNDEL_TEST_FAULT_ERRNO": str(code),
            "ROUNDEL_TEST_FAULT_SPAN": span,
            "ROUNDEL_TEST_FAULT_SKIP": str(skip),
        } | ({"ROUNDEL_TIMEOUT": "4s"} if code == STALL else {})

    def unreadable_images(self, rank, **how):
        """Start-up opens the 24 images once or twice, so this strikes within the run."""
        fault = self.fault(self.folder, "open64 data/images/#/#.png", skip=61, **how)
        return fault | {"ROUNDEL_TEST_FAULT_RANK": str(rank)}

    def check_a_failed_read_saves(self, ranks, flags):
        flags = f"{self.recipe} --epochs 30 {flags}"
        output = self.train(ranks, flags, 1, variables=self.unreadable_images(ranks - 1))
        self.assertRegex(output, r"error: .*data/images/\d/\d+.png: Input/output error")
        self.assertNotIn("corrupt", output)
        self.assertEqual(self.out.steps()[-1], stopped_step(output))
        self.train(ranks, f"{flags} --resume")
        self.assert_same_run(self.out, self.undisturbed(ranks, flags))
        shutil.rmtree(self.out.path)
        shutil.rmtree(self.folder / "undisturbed")


class Reading(FaultTest):
    def test_a_rank_that_cannot_read_has_the_job_save_the_step_before(self):
        self.check_a_failed_read_saves(3, "--accumulate 2")

    def test_metrics_that_could_not_be_written_come_back_from_the_checkpoint(self):
        fault = self.fault(self.folder, "write out/metrics.jsonl", errno.ENOSPC, skip=2)
        output = self.train(1, f"{self.recipe} --steps 20", variables=fault)
        self.assertIn("It lacks its last 3 lines", output)
        self.train(1, "--resume --steps 32")
        self.assert_same_run(self.out, self.undisturbed(1, self.recipe))

    def test_an_unreadable_checkpoint_is_neither_renamed_nor_removed(self):
        self.train(1, f"{self.recipe} --steps 9 --keep-checkpoints 2")
        before = self.out.contents()
        for code, status in ((errno.EIO, 1), (errno.ESTALE, 1), (errno.EACCES, 2)):
            for skip in range(len(self.out.steps()) + 1):
                fault = self.fault(
                    self.folder, "open64 out/checkpoints/step-#.safetensors", code, skip=skip
                )
                output = self.train(1, "--resume --steps 30", status, variables=fault)
                self.assertIn(f"safetensors: {os.strerror(code)}", output)
                self.assertTrue(self.out.contents() == before, output)

    def test_a_folder_that_is_away_for_a_moment_changes_nothing(self):
        flags = f"{self.recipe} --epochs 1000000"
        job = self.start(1, flags)
        job.wait_until(self.out.steps)
        self.images.rename(self.folder / "away")
        job.wait_until(self.stands_still(job), pause=0.3)
        (self.folder / "away").rename(self.images)
        reached = self.out.steps()[-1]
        job.wait_until(lambda: self.out.steps()[-1] > reached + 8)
        job.signal(0)
        output = self.finish(job, 75)
        self.assertNotIn("corrupt", output)
        steps = f"--steps {stopped_step(output) + 1}"
        self.train(1, f"--resume {steps}")
        self.assert_same_run(self.out, self.undisturbed(1, f"{flags} {steps}"))

    @staticmethod
    def stands_still(job):
        seen = collections.deque(maxlen=2)
        return lambda: seen.append(job.output()) or (len(seen) == 2 and seen[0] == seen[1])

    def test_a_restart_that_finds_its_data_still_away_is_not_bad_input(self):
        self.train(1, f"{self.recipe} --steps 1")
        self.images.rename(self.folder / "away")
        brief = {"ROUNDEL_FILE_RETRY": "0.05"}
        output = self.train(1, f"{self.recipe} --resume", 1, variables=brief)
        self.assertIn("data/images: is missing, but the run has read it there", output)
        self.assert_refused(1, "--resume --steps 2 --data misspelt", "misspelt", variables=brief)

    def test_a_lock_that_is_out_of_reach_is_not_taken_for_a_deleted_folder(self):
        job = self.start(
            1, self.endless, variables=self.fault(self.folder, "stat64 out/.lock", skip=6)
        )
        job.wait_until(lambda: "Training goes on" in job.output())
        self.assertEqual(list(self.folder.glob("out-rescued*")), [])

    def test_a_corrupt_image_may_be_replaced_but_not_removed(self):
        for index in range(24, 120):
            self.write_image(self.images / f"{index % 2}/{index}.png", index)
        corrupt = self.images / "1/7.png"
        os.truncate(corrupt, 60)
        self.assertIn("Keep such a file or replace it", self.train(1, f"{self.recipe} --steps 20"))
        corrupt.unlink()
        self.assert_refused(1, "--resume --steps 21", "Put back any file that was removed")
        self.write_image(corrupt, 7)
        for steps in (21, 40):
            self.train(1, f"--resume --steps {steps}")
        self.assertEqual(self.out.summary()["train_corrupt_samples"], 0)

    def test_data_that_is_overwritten_is_noticed_before_the_next_checkpoint(self):
        job = self.start(2, self.endless)
        job.wait_until(self.out.steps)
        write_dataset(self.folder / "other", 47, seed=9)
        with (self.folder / "training").open("r+b") as training:
            training.write((self.folder / "other").read_bytes())
        self.assertRegex(self.finish(job, 2), "error: .*/training: ")

    def test_a_frozen_out_is_named_rather_than_a_late_gradient(self):
        fault = self.fault(self.folder, "write out/metrics.jsonl", STALL, skip=1)
        output = self.train(2, self.recipe, 1, variables=fault | {"ROUNDEL_TIMEOUT": "9s"})
        self.assertRegex(output, r"error: gave up .* to be written to out/metrics.jsonl")
        self.assertEqual(output.count("error: "), 1, output)


class EveryMethod(FaultTest):
    def test_each_way_to_exchange_leaves_no_trace_of_the_step_that_could_not_be_read(self):
        for method in (
            "--compress powersgd --powersgd-rank 1 --save-rank-states",
            "--local-steps 3 --save-rank-states",
            "--shard-optimizer",
        ):
            with self.subTest(method):
                self.check_a_failed_read_saves(2, method)

    def test_a_stalled_read_is_given_up_and_the_job_saves(self):
        output = self.train(1, self.recipe, 1, variables=self.unreadable_images(0, code=STALL))
        self.assertRegex(output, r"error: .*data/images: gave up \(ROUNDEL_TIMEOUT\)")
        self.assertEqual(self.out.steps()[-1], stopped_step(output))

    def test_a_stall_in_the_check_for_overwritten_data_does_not_hold_back_a_save(self):
        self.train(1, f"{self.recipe} --steps 1 --out indexing")
        self.train(1, f"{self.recipe} --steps 1 --out probe", variables=self.fault(self.folder))
        calls = (self.folder / "operations").read_text().count("fstat64 data/held.tar")
        fault = self.fault(self.folder, "fstat64 data/held.tar", STALL, skip=calls - 1)
        output = self.train(1, f"{self.recipe} --steps 1", variables=fault)
        self.assertIn("Checkpoints are saved without that check", output)
        self.assertEqual(self.out.steps(), [1])

    def test_a_request_to_stop_does_not_wait_for_a_stalled_read(self):
        fault = self.unreadable_images(1, code=STALL) | {"ROUNDEL_TIMEOUT": "30m"}
        job = self.start(2, f"{self.recipe} --epochs 1000000", variables=fault)
        log = self.folder / "operations"
        job.wait_until(lambda: log.exists() and "injected" in log.read_text())
        job.wait_until(Reading.stands_still(job), pause=0.3)
        for rank in (0, 1):
            job.signal(rank, signal.SIGTERM)
        step = stopped_step(self.finish(job, 75))
        self.assertEqual(self.out.steps()[-1], step)
        output = self.train(2, "--resume --time-limit 3s", 75, variables=fault)
        self.assertEqual(self.out.steps()[-1], stopped_step(output))


class OnGpus(FaultTest):
    def test_a_rank_that_cannot_read_has_the_job_save_the_step_before(self):
        self.check_a_failed_read_saves(2, "--device cuda")


class EveryOperation(FaultTest):
    """Each kind of operation of a resume, its saves and its reads gets each kind of fault.

    ROUNDEL_TEST_SEED chooses at which occurrence the fault begins, and how long it lasts.
    """

    def run_in(self, folder, variables=None):
        flags = f"--out out {self.recipe_in(folder)} --resume --steps 22"
        job = Job(folder, 1, flags, variables=variables)
        try:
            return job.wait(), job.output()
        finally:
            job.end()

    def copy_of_stopped_run(self, name):
        for part in ("data", "out"):
            shutil.copytree(self.folder / part, self.folder / name / part, symlinks=True)
        return self.folder / name

    def check(self, number, operation, code, span, skip):
        """Returns whether the fault struck. It may not, as the loader's read-ahead varies."""
        folder = self.copy_of_stopped_run(f"case{number}")
        out = Results(folder / "out")
        status, output = self.run_in(folder, self.fault(folder, operation, code, span, skip))
        log = folder / "operations"
        struck = log.exists() and "injected" in log.read_text()
        case = f"{operation}, errno {code}, {span}, after {skip}:\n{output}"

        self.assertIn(status, (0, 1), case)
        self.assertNotRegex(output, "damaged|corrupt|afresh", case)
        if struck and status == 1:
            self.assertRegex(output, r"error: .*(out|data/)", case)
        if span == "once" and code in (errno.EIO, errno.ESTALE):
            self.assertEqual(status, 0, case)
        self.assertGreaterEqual(out.steps()[-1], self.out.steps()[-1], case)
        self.assertTrue(all(is_sound(out.checkpoint(step)) for step in out.steps()), case)
        validated = [step for step in self.ranking if step <= out.steps()[-1]]
        reached = set(self.out.steps()) | set(out.steps())
        self.assertIn(next(step for step in validated if step in reached), out.steps(), case)
        if code != errno.ENOSPC:  # Only a full disk lets spare checkpoints go early.
            self.assertGreaterEqual(len(out.steps()), 3, case)

        status, after = self.run_in(folder)
        self.assertEqual(status, 0, case + after)
        self.assertNotIn("damaged", after, case)
        self.assertTrue(out.model() == self.expected.model(), case + after)
        if "metrics.jsonl" not in output:
            self.assertEqual(out.metrics(), self.expected.metrics(), case + after)
        if "was not saved" not in output:
            ours, theirs = (
                tensors_of(run.path / "best.safetensors") for run in (out, self.expected)
            )
            self.assertTrue(ours == theirs, case + after)
        shutil.rmtree(folder)
        return struck

    def test_no_sound_checkpoint_is_lost_and_the_next_run_equals_an_undisturbed_one(self):
        seed = int(os.environ.get("ROUNDEL_TEST_SEED", "1"))
        print(f"ROUNDEL_TEST_SEED={seed}", flush=True)
        draw = random.Random(seed)
        self.train(1, f"{self.recipe} --steps 12 --checkpoint-every 5")
        self.expected = self.undisturbed(1, f"{self.recipe} --steps 22")
        epochs = [line for line in self.expected.metrics() if line["kind"] == "epoch"]
        epochs.sort(key=lambda line: (-line["val_accuracy"], line["val_loss"]))
        self.ranking = [line["step"] for line in epochs]

        probe = self.copy_of_stopped_run("probe")
        self.assertEqual(self.run_in(probe, self.fault(probe))[0], 0)
        counts = collections.Counter((probe / "operations").read_text().splitlines())
        for call in ("open", "pread", "write", "fsync", "rename", "openat", "flock", "remove"):
            self.assertTrue(any(operation.startswith(call) for operation in counts), call)

        cases = [
            (operation, code, draw.choice(("once", "operation", "all")), draw.randrange(count))
            for operation, count in sorted(counts.items())
            for code in (STALL, errno.EIO, errno.ESTALE, errno.ENOSPC)
        ]
        # Most of a case's time is spent waiting.
        with ThreadPoolExecutor(8) as pool:
            runs = [pool.submit(self.check, number, *case) for number, case in enumerate(cases)]
        for case, run in zip(cases, runs, strict=True):
            with self.subTest(case):
                run.result()
        struck = sum(not run.exception() and run.result() for run in runs)
        print(f"{struck} of {len(cases)} faults struck, at {len(counts)} kinds of operation")
        self.assertGreater(struck, 0.9 * len(cases))


if __name__ == "__main__":
    unittest.main(verbosity=2)
