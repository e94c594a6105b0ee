"""Ways in which a job is stopped or its folder disturbed, none of which may lose its work.

Usage: lost_work_test.py [CLASS[.TEST]...]
"""

import fcntl
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
import unittest

from jobs import JobTest, Results, read_safetensors, stopped_step, tensors_of, write_dataset

# One epoch lasts for minutes, so only a request or the clock can cause a save.
LONG_EPOCH = "--model mlp --data synthetic --image-size 4 --global-batch 1 --epochs 100"


class Signals(JobTest):
    def start_training(self, ranks, flags, **options):
        job = self.start(ranks, flags, **options)
        job.wait_until(lambda: "recipe" in job.output())
        return job

    def test_ctrl_c_and_a_hang_up_save(self):
        for number in (signal.SIGINT, signal.SIGHUP):
            job = self.start_training(1, f"{LONG_EPOCH} --resume --out 'my run'")
            os.killpg(job.pid(0), number)
            output = self.finish(job, 75)
            self.assertIn(f"Saving, because {number.name} was received", output)
            self.assertIn("Continue with --resume --out 'my run'", output)
            self.assertEqual(Results(self.folder / "my run").steps()[-1], stopped_step(output))

    def test_saving_is_announced_within_the_step_and_a_second_ctrl_c_quits(self):
        job = self.start_training(2, LONG_EPOCH)
        job.signal(1, signal.SIGSTOP)  # No step can end now.
        job.signal(0, signal.SIGINT)
        job.wait_until(lambda: "Another Ctrl-C quits" in job.output())
        time.sleep(0.1)  # Signals that come together count as one.
        job.signal(0, signal.SIGINT)
        self.assertNotIn(job.wait(), (0, 75))
        self.assertEqual(self.out.steps(), [])

    def test_a_hang_up_that_nohup_ignores_stays_ignored(self):
        job = self.start_training(1, LONG_EPOCH, ignored=[signal.SIGHUP])
        job.signal(0, signal.SIGHUP)
        job.signal(0, signal.SIGTERM)
        self.assertIn("Saving, because SIGTERM", self.finish(job, 75))

    def test_every_stop_notice_is_received_before_mpi_ends(self):
        preload = {"LD_PRELOAD": os.environ["ROUNDEL_TEST_UNRECEIVED"]}
        job = self.start_training(3, LONG_EPOCH, variables=preload)
        job.signal(0, signal.SIGSTOP)  # Every rank must get the signal before any stop notice.
        for rank in (2, 1, 0):
            job.signal(rank)
        job.signal(0, signal.SIGCONT)
        self.assertEqual(self.finish(job, 75).count("every message was received"), 3)


class Pipes(JobTest):
    def start_into_pipe(self, flags, **options):
        reader, writer = os.pipe()
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        job = self.start(1, flags, stdout=writer, **options)
        os.close(writer)
        return job, reader

    def test_a_closed_pipe_saves_and_stops(self):
        job, reader = self.start_into_pipe(self.endless)
        job.wait_until(self.out.steps)
        os.close(reader)
        self.finish(job, 75)
        self.train(1, f"--resume --steps {self.out.steps()[-1] + 1}")

    def test_a_pipe_that_nobody_reads_does_not_hold_up_training(self):
        job, reader = self.start_into_pipe(f"{self.recipe} --epochs 80")
        self.addCleanup(os.close, reader)
        job.wait_until((self.out.path / "summary.json").exists)
        with open(reader, closefd=False) as pipe:
            shown = pipe.read()
        # The lines have waited, unless this test was so late that the job gave up on them.
        if "its last lines are lost" not in self.finish(job):
            self.assertEqual(len(re.findall(r"^epoch \d+/80", shown, re.MULTILINE)), 80)


class Saving(JobTest):
    def test_the_clock_causes_saves_that_leave_the_run_as_it_was(self):
        flags = f"{LONG_EPOCH} --shard-optimizer"
        job = self.start(3, f"{flags} --checkpoint-interval 0.1s")
        job.wait_until(lambda: len(self.out.steps()) > 1)
        job.signal(0)
        steps = f"--steps {stopped_step(self.finish(job, 75)) + 1} --val-data synthetic"
        self.train(3, f"--resume {steps}")
        self.assert_same_run(self.out, self.undisturbed(3, f"{flags} {steps}"))

    def test_the_best_weights_are_a_model_file_that_only_better_ones_replace(self):
        output = self.train(1, f"{self.recipe} --epochs 12 --schedule constant --lr 0.01")
        epochs = [line for line in self.out.metrics() if line["kind"] == "epoch"]
        step = max(epochs, key=lambda line: (line["val_accuracy"], -line["val_loss"]))["step"]
        self.assertLess(step, 96, "the model should have overfitted")
        self.assertIn(f"the best weights are those of step {step}, in out/best.safetensors", output)
        best = self.out.path / "best.safetensors"
        checkpoint = tensors_of(self.out.checkpoint(step))
        weights = {
            name: checkpoint[name] for name in tensors_of(self.out.path / "model.safetensors")
        }
        self.assertTrue(tensors_of(best) == weights)
        for file in (best, self.out.checkpoint(step)):
            self.assertEqual(read_safetensors(file)[0]["__metadata__"]["roundel.model"], "mlp")

        best.unlink()  # This imitates a crash between writing the checkpoint and this file.
        self.train(1, "--resume --steps 97")
        self.assertTrue(tensors_of(best) == weights)
        self.out.checkpoint(step).unlink()
        self.train(1, "--resume --steps 98")
        self.assertTrue(tensors_of(best) == weights)

    def test_a_run_finishes_though_its_best_checkpoint_is_damaged(self):
        self.train(1, f"{self.recipe} --epochs 12 --schedule constant --lr 0.01")
        (self.out.path / "best.safetensors").unlink()
        with (self.out.path / "checkpoints/best.safetensors").open("r+b") as best:
            best.seek(-4, os.SEEK_END)
            best.write(b"gone")
        self.assertIn("best.safetensors is not up to date", self.train(1, "--resume --steps 97"))

    def test_checkpoints_with_the_ranks_own_state_serve_as_models(self):
        for number, method in enumerate(("--local-steps 2", "--compress powersgd")):
            self.train(1, f"{self.recipe} {method} --save-rank-states --steps 3 --out run{number}")
            trained = Results(self.folder / f"run{number}")
            self.assertIn("ranks/", str(list(tensors_of(trained.checkpoint(3)))))
            start = f"--init-from {trained.checkpoint(3)} --steps 0 --global-batch 6"
            self.train(1, f"{self.data} {start} --out again{number}")
            again = Results(self.folder / f"again{number}")
            self.assertEqual(again.summary()["val_loss"], trained.summary()["val_loss"])

    def test_other_groups_for_sync_bn_are_warned_of(self):
        self.train(1, f"{self.recipe} --sync-bn --steps 1")
        self.assertIn("normalises other groups", self.train(1, "--resume --steps 2 --accumulate 2"))

    def test_a_job_whose_folder_is_deleted_saves_elsewhere_and_leaves_the_next_job_alone(self):
        first = self.start(2, f"{LONG_EPOCH} --checkpoint-interval 0.2s")
        first.wait_until(self.out.steps)
        first.signal(0, signal.SIGSTOP)
        self.out.path.rename(self.folder / "deleted")
        self.train(1, f"{self.recipe} --steps 2")
        second = self.out.contents()
        first.signal(0, signal.SIGCONT)
        rescued = Results(self.folder.resolve() / "out-rescued")
        self.assertIn(f"Continue with --resume --out {rescued.path}", self.finish(first, 1))
        self.assertTrue(self.out.contents() == second)
        shutil.rmtree(self.out.path)
        self.assertIn(str(rescued.path), self.train(1, f"{LONG_EPOCH} --resume", 2))
        (step,) = rescued.steps()
        self.assertIn(
            f"from step {step}", self.train(1, f"--resume --out {rescued.path} --steps {step + 1}")
        )

    def test_paths_that_are_not_utf8_or_pass_through_a_link_survive(self):
        latin = self.folder / os.fsdecode(b"donn\xe9es")
        (latin / "inner").mkdir(parents=True)
        shutil.move(self.folder / "training", latin)
        shutil.move(self.folder / "validation", latin)
        (self.folder / "link").symlink_to(latin / "inner")
        data = f"--data {latin}/training --val-data {self.folder}/link/../validation"
        self.assertIn(r"donn\xE9es", self.train(2, f"--model mlp {data} --steps 1"))
        self.assertIn("from step 1", self.train(2, "--resume --steps 2"))

    def test_an_error_cannot_drive_the_terminal(self):
        output = self.train(1, "--data " + shlex.quote("a\x1b[2J\nresults are in b"), 2)
        self.assertNotIn("\x1b", output)
        self.assertIn(r"a\x1B[2J\nresults are in b", output)


class SmallDisk(JobTest):
    """Needs root, in a mount namespace of its own."""

    def test_old_checkpoints_make_room_for_new_ones(self):
        flags = f"{self.recipe} --epochs 12 --schedule constant --lr 0.01"
        expected = self.undisturbed(1, flags)
        size = expected.checkpoint(96).stat().st_size
        self.out.path.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", f"size={int(3.15 * size)}", "tmpfs", self.out.path]
        subprocess.run(mount, check=True)
        self.addCleanup(subprocess.run, ["umount", self.out.path], check=True)
        self.assertIn("Old checkpoints make room", self.train(1, flags))
        self.assertEqual(self.out.summary()["checkpoints"]["failed"], 0)
        self.assertLessEqual({expected.steps()[0], 96}, set(self.out.steps()))
        self.assert_same_run(self.out, expected)
        ours, theirs = (tensors_of(run.path / "best.safetensors") for run in (self.out, expected))
        self.assertTrue(ours == theirs)


class SlowLink(JobTest):
    """Needs root, in a network namespace of its own."""

    def test_the_margin_of_a_time_limit_covers_what_a_save_must_send(self):
        bytes_a_second = 1e6
        for command in (
            "ip link set lo mtu 1500",
            f"tc qdisc add dev lo root tbf rate {bytes_a_second:.0f}bps burst 16kb latency 2s",
        ):
            subprocess.run(command.split(), check=True)
        write_dataset(self.folder / "wide", 2000, shape=(200,))
        flags = f"--model mlp --data {self.folder}/wide --optimizer adam --global-batch 2"
        over_tcp = {"ROUNDEL_SHARED_MEMORY": "0", "OMPI_MCA_btl": "self,tcp"}
        flags += " --local-steps 100000 --save-rank-states --epochs 1000000 --time-limit 10s"
        output = self.train(2, flags, 75, variables=over_tcp)
        # A checkpoint has three copies of the state, and three copies cross the link for it.
        least = self.out.checkpoint(stopped_step(output)).stat().st_size / bytes_a_second
        self.assertGreater(float(re.search(r"([\d.]+) s were kept", output)[1]), least)


if __name__ == "__main__":
    unittest.main(verbosity=2)
