"""Checkpoints, resuming, and stopping on request. Usage: resume_test.py [CLASS[.TEST]...]"""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import time
import unittest
import zlib
from pathlib import Path

from jobs import (
    JobTest,
    Results,
    read_safetensors,
    record_of,
    stopped_step,
    tensors_of,
    thread_states,
    write_dataset,
    write_safetensors,
    write_samples,
)


def flip_bit(path, offset):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 1
    path.write_bytes(contents)


class Resuming(JobTest):
    def test_ten_adam_steps_and_ten_more_are_twenty(self):
        self.assertIn("starts afresh", self.train(3, f"{self.recipe} --steps 10 --resume"))
        self.assertIn("resume  from step 10", self.train(3, f"{self.recipe} --steps 20 --resume"))
        self.assert_same_run(self.out, self.undisturbed(3, f"{self.recipe} --steps 20"))
        self.assertEqual(self.out.summary()["resumed_from"], 10)
        self.assertEqual(list(self.folder.glob("job*/out")), [])

    def test_other_rank_counts_keep_the_batch_and_the_schedule(self):
        flags = f"--model mlp {self.data} --batch-size 3 --epochs 3 --lr 0.02"
        self.train(2, f"{flags} --steps 5")
        output = self.train(1, f"{flags} --steps 11 --resume")
        self.assertIn("the global batch stays 6", output)
        self.assertIn("up to 2 x 3 samples", output)
        self.train(5, "--resume --epochs 3")  # All else comes from the checkpoint.
        expected = self.undisturbed(2, flags)
        pairs = zip(self.out.weights(), expected.weights(), strict=True)
        self.assertLess(max(abs(ours - theirs) for ours, theirs in pairs), 1e-5)
        for ours, theirs in zip(self.out.metrics(), expected.metrics(), strict=True):
            self.assertEqual((ours["step"], ours["lr"]), (theirs["step"], theirs["lr"]))
            self.assertEqual((ours["train_samples"], ours["val_samples"]), (47, 41))
            self.assertAlmostEqual(ours["train_loss"], theirs["train_loss"], delta=1e-5)

    def test_a_finished_run_is_left_alone_until_it_is_extended(self):
        self.train(1, f"{self.recipe} --epochs 2")
        before = self.out.contents()
        self.assertIn("already finished", self.train(2, f"{self.recipe} --epochs 2 --resume"))
        self.assertTrue(self.out.contents() == before)
        output = self.train(1, "--resume --epochs 3 --lr 0.002 --init-from gone")
        self.assertIn("--lr was 0.001 and is now 0.002", output)
        self.assertIn("spanned 16 steps and now spans 24", output)
        self.assertEqual([line["step"] for line in self.out.metrics()], [8, 16, 24])

    def test_a_run_that_ran_out_of_patience_has_finished_too(self):
        self.train(1, f"{self.recipe} --epochs 100 --lr 0.01 --patience 1")
        first = self.out.summary()["steps"]
        self.assertIn("already finished", self.train(1, "--resume"))
        self.train(1, "--resume --patience 2")
        self.assertGreater(self.out.summary()["steps"], first)

    def test_batch_norm_resumes_bit_for_bit(self):
        write_dataset(self.folder / "images", 12, shape=(3, 8, 8))
        flags = f"--model resnet18 --data {self.folder}/images --global-batch 4"
        self.train(1, f"{flags} --steps 1")
        self.train(1, "--resume --steps 2")
        self.assert_same_run(self.out, self.undisturbed(1, f"{flags} --steps 2"))

    def test_a_job_killed_before_its_summary_only_writes_that(self):
        self.train(1, f"{self.recipe} --epochs 2")
        expected = Results(shutil.copytree(self.out.path, self.folder / "copy"))
        (self.out.path / "summary.json").unlink()
        self.assert_refused(1, "--resume --steps 3", "is already past that")
        with (self.out.path / "metrics.jsonl").open("a") as metrics:
            metrics.write('{"kind":"steps","step":1')
        self.train(1, "--resume")
        self.assert_same_run(self.out, expected)
        self.assertEqual(self.out.summary()["samples_per_s"], expected.summary()["samples_per_s"])

    def test_another_run_is_refused_with_the_difference(self):
        images = "--data synthetic --image-size 14 --global-batch 4"
        self.train(1, f"{images} --model mlp --steps 2")
        self.assert_refused(2, "--resume --model cnn", "--model was mlp and is now cnn")
        self.assert_refused(
            1,
            "--resume --optimizer adam --seed 1 --global-batch 8 --image-size 15",
            "--optimizer was nesterov and is now adam",
            "--seed was 0 and is now 1",
            "--global-batch was 4 and is now 8",
            "--data was 65536 samples of 1x14x14",
        )
        self.assert_refused(1, images, "Pass --resume")
        shutil.rmtree(self.out.path / "checkpoints")
        self.assert_refused(1, f"{images} --resume", "holds a model but no checkpoint")

    def test_data_may_move_but_not_change(self):
        self.train(1, f"{self.recipe} --steps 2")
        write_dataset(self.folder / "other", 47, seed=5)  # The labels are the same.
        self.assert_refused(1, "--resume --steps 4 --data other", "--data was 47 samples")
        (self.folder / "training").rename(self.folder / "moved")
        self.train(1, "--resume --steps 4 --data moved")
        self.assertEqual(self.out.summary()["resumed_from"], 2)


class Files(JobTest):
    def test_the_last_few_and_the_best_are_kept(self):
        flags = "--epochs 12 --schedule constant --lr 0.01 --checkpoint-every 5"
        self.train(1, f"{self.recipe} {flags} --steps 80 --keep-checkpoints 2")
        self.train(1, "--resume --epochs 12")
        epochs = [line for line in self.out.metrics() if line["kind"] == "epoch"]
        best = max(epochs, key=lambda line: (line["val_accuracy"], -line["val_loss"]))
        self.assertLess(best["step"], 80, "the model should have overfitted before the restart")
        self.assertEqual(self.out.steps(), [best["step"], 95, 96])
        saving = self.out.summary()["checkpoints"]
        self.assertEqual((saving["written"], saving["failed"]), (5, 0))
        self.assertGreater(saving["longest_pause_ms"], 0)

        start = "--steps 0 --init-from out/checkpoints/best.safetensors"
        evaluated = self.undisturbed(1, f"{self.recipe} {start}")
        self.assertEqual(evaluated.summary()["val_loss"], best["val_loss"])

    def test_damage_falls_back_with_a_warning(self):
        flags = f"{self.recipe} --steps 7 --checkpoint-every 1 --keep-checkpoints 6"
        self.train(1, flags)
        expected = Results(shutil.copytree(self.out.path, self.folder / "copy"))
        (self.out.path / "summary.json").unlink()
        newest, second, third, fourth, fifth = map(self.out.checkpoint, (7, 6, 5, 4, 3))
        flip_bit(newest, -5)
        flip_bit(second, second.read_bytes().index(b'version\\":1') + 10)
        os.truncate(third, 100_000)
        fourth.write_bytes(b"")
        shutil.copy(self.out.checkpoint(2), fifth)
        output = self.train(1, "--resume")
        self.assertEqual(output.count("Falling back to step 2"), 5, output)
        self.assertIn("second_moment/fc3.bias fails its checksum", output)
        self.assertIn("its header fails its checksum", output)
        self.assert_same_run(self.out, expected)
        self.assertEqual(len(list(self.out.path.glob("checkpoints/*.damaged"))), 5)

        for step in self.out.steps():
            flip_bit(self.out.checkpoint(step), -5)
        self.assert_refused(1, "--resume --steps 9", "every checkpoint is damaged")

    def test_additions_are_ignored_but_a_newer_version_is_refused(self):
        self.train(1, f"{self.recipe} --steps 3 --checkpoint-every 1")

        def rewrite(step, change):
            header, data = read_safetensors(self.out.checkpoint(step))
            text = json.dumps(record_of(self.out.checkpoint(step)) | change)
            header["__metadata__"]["roundel.checkpoint"] = text
            header["__metadata__"]["roundel.checkpoint.crc32"] = str(zlib.crc32(text.encode()))
            write_safetensors(self.out.checkpoint(step), header, data)

        rewrite(3, {"something_new": [1, 2]})
        self.assertIn("from step 3", self.train(1, "--resume --steps 4"))
        rewrite(4, {"version": 99})
        self.assert_refused(1, "--resume --steps 5", "has format version 99")

    def test_a_fixture_of_every_version_resumes(self):
        # Each fixture is the checkpoint that these flags gave with --steps 5. That of version 2
        # comes from two ranks with --zero 3.
        flags = (
            "--model mlp --data synthetic --image-size 4 --num-classes 2 --global-batch 64 "
            "--optimizer adam --schedule constant --dropout 0.1"
        )
        expected = self.undisturbed(1, f"{flags} --steps 10")
        self.train(1, f"{flags} --steps 1 --zero 3")
        fixtures = Path(__file__).parent / "fixtures"
        for version in range(1, record_of(self.out.checkpoint(1))["version"] + 1):
            fixture = fixtures / f"version-{version}.safetensors"
            for name, values in tensors_of(fixture).items():
                self.assertEqual(zlib.crc32(values), record_of(fixture)["tensors"][name]["crc32"])
            shutil.rmtree(self.out.path, ignore_errors=True)
            self.out.checkpoint(5).parent.mkdir(parents=True)
            shutil.copy(fixture, self.out.checkpoint(5))
            for parts in fixtures.glob("*.parts-*"):
                shutil.copytree(parts, self.out.checkpoint(5).parent / parts.name)
            self.train(1, "--resume --steps 10")
            ours, theirs = self.out.summary(), expected.summary()
            self.assertEqual((ours["resumed_from"], ours["train_samples"]), (5, 640))
            for key in ("train_loss", "val_loss"):  # Another processor wrote the fixture.
                self.assertAlmostEqual(ours[key], theirs[key], delta=1e-4)

    def test_a_diverged_run_keeps_its_good_checkpoints(self):
        self.train(1, f"{self.recipe} --optimizer sgd --steps 2 --checkpoint-every 1")
        output = self.train(1, "--resume --steps 40 --lr 9e37 --weight-decay 1e30", 1)
        self.assertIn("step 3 was not saved: it holds NaN or infinite values", output)
        self.assertEqual(self.out.steps(), [1, 2])

    def test_a_folder_serves_one_job_at_a_time(self):
        first = self.start(1, self.endless)
        first.wait_until(self.out.steps)
        for second in [self.start(1, f"{self.endless} {flag}") for flag in ("", "--resume")]:
            output = self.finish(second, 2)
            self.assertIn(f"in use by another job (process {first.pid(0)} on", output)
        first.signal(0, signal.SIGKILL)
        first.wait()
        self.train(1, f"--resume --steps {self.out.steps()[-1] + 1}")


class Stopping(JobTest):
    def signal_during_start_up(self, ranks, flags, receiver):
        """The last rank is held back, so the others cannot get past MPI_Init."""
        job = self.start(ranks, flags, held=ranks - 1)
        job.wait_until(lambda: job.handles(receiver, signal.SIGUSR1))
        job.signal(receiver)
        job.release(ranks - 1)
        return self.finish(job, 75)

    def test_some_ranks_are_signalled_twice_in_training(self):
        flags = "--model mlp --data synthetic --image-size 4 --global-batch 2 --accumulate 2"
        job = self.start(3, flags)
        metrics = self.out.path / "metrics.jsonl"
        job.wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0)
        job.signal(0, signal.SIGSTOP)  # The job must not end before the last signal is sent.
        for rank in (2, 1, 2, 1):
            job.signal(rank)
        job.signal(0, signal.SIGCONT)
        step = stopped_step(self.finish(job, 75))
        self.assertEqual(self.out.steps(), [step])
        self.assertFalse((self.out.path / "summary.json").exists())
        self.train(3, f"--resume --steps {step + 60}")
        self.assert_same_run(self.out, self.undisturbed(3, f"{flags} --steps {step + 60}"))

    def test_one_rank_is_signalled_twice_in_a_long_validation(self):
        write_dataset(self.folder / "short", 150, shape=(1,))
        write_samples(self.folder / "long", (1,), bytes(4 * 3_000_000), bytes(8 * 3_000_000))
        data = f"--data {self.folder}/short --val-data {self.folder}/long"
        job = self.start(3, f"--model mlp {data} --global-batch 3")
        metrics = self.out.path / "metrics.jsonl"
        job.wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0)  # Step 50 is done.
        job.signal(2, signal.SIGSTOP)
        job.signal(1)
        job.signal(1)
        job.signal(2, signal.SIGCONT)
        self.assertEqual(stopped_step(self.finish(job, 75)), 50)
        self.assertEqual(self.out.steps(), [50])
        self.assertEqual([line["kind"] for line in self.out.metrics()], ["steps"])

    def test_a_validation_that_was_broken_off_is_done_again(self):
        flags = f"{self.recipe} --global-batch 47 --epochs 3"
        self.assertEqual(stopped_step(self.signal_during_start_up(2, flags, receiver=0)), 1)
        self.assertEqual(self.out.metrics(), [])
        self.train(2, "--resume")
        self.assert_same_run(self.out, self.undisturbed(2, flags))

    def test_slow_steps_stop_within_three(self):
        output = self.signal_during_start_up(3, "--data synthetic --batch-size 1024", receiver=1)
        self.assertLessEqual(stopped_step(output), 3)
        self.assertIn("SIGUSR1 was received", output)

    def test_sigterm_saves_too(self):
        job = self.start(2, self.endless)
        job.wait_until(self.out.steps)
        job.signal(1, signal.SIGTERM)
        output = self.finish(job, 75)
        self.assertIn("SIGTERM was received", output)
        self.assertEqual(self.out.steps()[-1], stopped_step(output))

    def test_the_time_limit_and_slurms_end_time(self):
        passed = {"SLURM_JOB_END_TIME": "1000"}
        output = self.train(2, f"{self.endless} --time-limit 1.5s", 75, variables=passed)
        self.assertIn("--time-limit is near", output)
        self.assertIn("SLURM_JOB_END_TIME has passed", output)
        self.assertEqual(self.out.steps()[-1], stopped_step(output))
        self.assert_refused(1, "--resume", "'soon'", variables={"SLURM_JOB_END_TIME": "soon"})
        # The job ignores an end time that has already passed, as it may on a busy machine.
        for seconds in (2, 8, 32):
            end = {"SLURM_JOB_END_TIME": str(int(time.time()) + seconds)}
            job = self.start(1, "--resume --time-limit 1h", variables=end)
            job.wait_until(lambda job=job: "resume  from" in job.output())
            if "has passed" not in job.output():
                break
            job.end()
        self.assertIn("the Slurm job's end time is near", self.finish(job, 75))


class OnGpus(JobTest):
    def test_a_signalled_run_resumes_bit_for_bit(self):
        flags = f"{self.endless} --device cuda --accumulate 2 --checkpoint-every 3"
        job = self.start(2, flags, variables={"ROUNDEL_TEST_GPU_SEED": "3"})
        job.wait_until(self.out.steps)
        job.signal(1)
        steps = stopped_step(self.finish(job, 75)) + 10
        self.train(2, f"--resume --steps {steps} --device cuda")
        self.assert_same_run(self.out, self.undisturbed(2, f"{flags} --steps {steps}"))
        self.assertEqual(self.out.summary()["device"], "cuda")


class FullDisk(JobTest):
    """Needs root, in a mount namespace of its own."""

    def fill_disk(self):
        with contextlib.suppress(OSError), (self.out.path / "ballast").open("ab", 0) as ballast:
            while True:
                ballast.write(bytes(1 << 16))

    def test_training_goes_on_and_the_old_checkpoints_stay(self):
        self.out.path.mkdir()
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", self.out.path], check=True
        )
        self.addCleanup(subprocess.run, ["umount", self.out.path], check=True)

        def fill_until_noticed(job, times):
            warnings = ("was not saved", "metrics.jsonl: cannot write: No space left")
            job.wait_until(
                lambda: self.fill_disk()
                or all(job.output().count(warning) >= times for warning in warnings)
            )

        job = self.start(2, self.endless)
        job.wait_until(self.out.steps)
        fill_until_noticed(job, 1)
        self.assertRegex(
            job.output(), r"No space left on device. The checkpoint of step \d+ is kept"
        )
        (self.out.path / "ballast").unlink()
        job.wait_until(lambda: "checkpoints are saved again" in job.output())
        # That save may have preceded the next line of the metrics, which must recover too.
        recovered = self.out.steps()[-1]
        job.wait_until(lambda: self.out.steps()[-1] > recovered + 8)

        fill_until_noticed(job, 2)
        kept = self.out.steps()
        job.signal(1)
        self.assertIn("error: stopping because SIGUSR1 was received, but", self.finish(job, 1))
        self.assertEqual(self.out.steps(), kept)
        (self.out.path / "ballast").unlink()
        steps = kept[-1] + 10
        self.assertNotIn("damaged", self.train(2, f"--resume --steps {steps}"))
        self.assert_same_run(self.out, self.undisturbed(2, f"{self.endless} --steps {steps}"))


class Soak(JobTest):
    """ROUNDEL_TEST_KILLS sets the number of kills, and ROUNDEL_TEST_SEED their moments."""

    RANKS = 3

    def freeze_while_saving(self, job):
        def half_written():
            return list(self.out.path.glob("checkpoints/step-*.partial"))

        while True:
            job.wait_until(half_written, pause=0)
            job.signal(0, signal.SIGSTOP)
            job.wait_until(lambda: thread_states(job.pid(0)) <= {"T"})
            if half_written():
                return
            job.signal(0, signal.SIGCONT)

    def test_kills_at_random_moments_change_nothing(self):
        kills = int(os.environ.get("ROUNDEL_TEST_KILLS", "9"))
        seed = int(os.environ.get("ROUNDEL_TEST_SEED", random.randrange(1 << 32)))
        print(f"ROUNDEL_TEST_SEED={seed}", flush=True)
        draw = random.Random(seed)
        flags = f"{self.endless} --checkpoint-every 3"
        mid_save = 0
        for kill in range(kills):
            before = self.out.steps()[-1:]
            job = self.start(self.RANKS, f"{flags} --resume")
            pids = [job.pid(rank) for rank in range(self.RANKS)]
            victims = draw.choice([pids, [draw.choice(pids)]])
            moment = ("starting", "training", "saving")[kill % 3]
            if moment != "starting":
                job.wait_until(lambda before=before: self.out.steps()[-1:] > before)
            time.sleep(draw.uniform(0, 0.5 if moment == "starting" else 0.1))
            if moment == "saving":
                self.freeze_while_saving(job)
                victims = pids
                mid_save += 1
            self.assertIsNone(job.process.poll(), job.output())
            for pid in victims:
                with contextlib.suppress(ProcessLookupError):  # mpirun may have been quicker.
                    os.kill(pid, signal.SIGKILL)
            job.wait_for_death(pids)
            self.assertNotIn("damaged", job.output())

        steps = self.out.steps()[-1] + 10
        self.train(self.RANKS, f"{flags} --resume --steps {steps}")
        self.assert_same_run(self.out, self.undisturbed(self.RANKS, f"{flags} --steps {steps}"))
        self.assertEqual(list(self.out.path.rglob("*.partial")), [])
        print(f"{kills} kills, at least {mid_save} of them while saving, in {steps} steps")


if __name__ == "__main__":
    unittest.main(verbosity=2)
