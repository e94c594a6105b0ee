"""ZeRO stages 2 and 3, and their checkpoints in parts. Usage: zero_test.py [CLASS[.TEST]...]"""

import array
import errno
import json
import math
import os
import shlex
import signal
import subprocess
import unittest
import zlib

from file_faults_test import STALL, FaultTest
from jobs import read_safetensors, record_of, tensors_of, write_dataset
from methods_test import MethodTest, distance


def index_of(checkpoint):
    return json.loads(read_safetensors(checkpoint)[0]["__metadata__"]["roundel.parts"])


def parts_of(checkpoint):
    return sorted((checkpoint.parent / index_of(checkpoint)["folder"]).iterdir())


def read_as_the_manual_says(checkpoint):
    index = index_of(checkpoint)
    parts = [tensors_of(path)["values"] for path in parts_of(checkpoint)]
    assert list(map(zlib.crc32, parts)) == index["checksums"]
    parts = [array.array("f", part) for part in parts]
    tensors = {name: array.array("f", values) for name, values in tensors_of(checkpoint).items()}
    for name, tensor in index["tensors"].items():
        shape, shard = tensor["shape"], tensor["shard"]
        places = range(math.prod(shape))
        if tensor["channels_last"]:
            channels, taps = shape[1], shape[2] * shape[3]
            size = channels * taps
            places = (i - i % size + i % taps * channels + i % size // taps for i in places)
        positions = (tensor["offset"] + place for place in places)
        tensors[name] = [parts[at // shard][tensor["start"] + at % shard] for at in positions]
    return tensors


class ZeroTest(MethodTest):
    """The last batch of an epoch has one sample, and the validation data does not divide evenly."""

    def setUp(self):
        super().setUp()
        write_dataset(self.folder / "images", 19, shape=(1, 16, 16))
        write_dataset(self.folder / "held", 5, seed=1, shape=(1, 16, 16))
        self.cnn = (
            f"--model cnn --data {self.folder}/images --val-data {self.folder}/held --no-tf32 "
            "--global-batch 9 --accumulate 2 --lr 0.05 --clip-norm 0.5 --schedule constant"
        )

    def assert_equal_runs(self, run, expected, limit=2e-6):
        self.assertLess(distance(run.weights(), expected.weights()), limit)
        for key in ("train_loss", "val_loss"):
            self.assertAlmostEqual(run.summary()[key], expected.summary()[key], delta=10 * limit)
        self.assertEqual(run.summary()["val_samples"], expected.summary()["val_samples"])

    def check_every_stage(self, gpu_paths=(None, None, None)):
        flags = f"{self.cnn} --steps 4"
        plain = self.run_in("plain", 1, flags)
        self.assertGreater(
            distance(plain.weights(), self.run_in("start", 1, f"{flags} --steps 0").weights()), 1e-3
        )
        for ranks, path in zip((2, 3, 4), gpu_paths, strict=True):
            for stage in (1, 2, 3):
                with self.subTest(ranks=ranks, stage=stage, path=path):
                    variables = {"ROUNDEL_GPU_PATH": path} if path else {}
                    name, staged = f"{ranks}-{stage}", f"{flags} --zero {stage}"
                    self.assert_equal_runs(
                        self.run_in(name, ranks, staged, variables=variables), plain
                    )


class Stages(ZeroTest):
    def test_every_stage_gives_the_weights_of_one_rank(self):
        self.check_every_stage()

    def test_a_run_resumes_bit_for_bit_and_then_at_any_stage_and_rank_count(self):
        flags = f"{self.cnn} --optimizer nesterov"
        self.train(3, f"{flags} --zero 3 --steps 2")
        self.train(3, "--resume --steps 4")
        self.assertEqual(self.out.summary()["exchange_method"], "--zero 3")
        whole = self.undisturbed(3, f"{flags} --zero 3 --steps 4")
        self.assertTrue(self.out.model() == whole.model())
        for step, (ranks, change) in enumerate(
            [(2, "--zero 2"), (1, "--shard-optimizer"), (2, "--zero 3"), (1, "--zero 0")], start=5
        ):
            self.train(ranks, f"--resume --steps {step} {change}")
        self.assertEqual(self.out.summary()["exchange_method"], "plain")
        plain = self.run_in("plain", 1, f"{flags} --steps 8")
        self.assertLess(distance(self.out.weights(), plain.weights()), 2e-6)
        folders = {path.name for path in (self.out.path / "checkpoints").glob("*.parts-*")}
        kept = [self.out.checkpoint(step) for step in self.out.steps()]
        with_parts = [path for path in kept if record_of(path)["version"] == 2]
        self.assertEqual(folders, {index_of(path)["folder"] for path in with_parts})

    def test_parts_hold_the_plain_checkpoint_and_serve_as_a_model(self):
        flags = f"{self.cnn} --optimizer adamw --lr 0.001 --steps 3 --freeze conv1.*"
        expected = tensors_of(self.run_in("plain", 2, flags).checkpoint(3))
        for stage in (2, 3):
            run = self.run_in(f"stage{stage}", 2, f"{flags} --zero {stage}")
            found = read_as_the_manual_says(run.checkpoint(3))
            self.assertEqual(sorted(found), sorted(expected))
            for name, values in expected.items():
                self.assertLess(distance(found[name], array.array("f", values)), 1e-4, name)
        best = run.path / "checkpoints/best.safetensors"
        again = self.run_in("again", 2, f"{self.cnn} --init-from {best} --steps 0 --zero 3")
        self.assertTrue(
            tensors_of(again.path / "model.safetensors")
            == tensors_of(run.path / "best.safetensors")
        )

    def test_flags_that_contradict_a_stage_are_refused(self):
        self.assert_refused(1, f"{self.cnn} --zero 0 --shard-optimizer", "--zero 0: contradicts")
        self.assert_refused(1, f"{self.cnn} --zero 3 --adasum", "--zero 3: cannot be combined")


class BatchNorm(ZeroTest):
    def test_a_resnet_recomputes_and_synchronises_while_a_rank_has_no_sample(self):
        write_dataset(self.folder / "photos", 6, shape=(3, 33, 33))
        flags = f"--model resnet18 --data {self.folder}/photos --global-batch 4 --steps 2 --sync-bn"
        flags += " --lr 0.001"
        plain = self.run_in("plain", 3, flags)
        for number, more in enumerate(("--zero 3", "--zero 3 --recompute")):
            sharded = self.run_in(str(number), 3, f"{flags} {more}")
            self.assertTrue(sharded.model() == plain.model(), more)


class OnGpus(ZeroTest):
    def test_every_stage_gives_the_weights_of_one_rank(self):
        self.check_every_stage(("mpi", "nccl", "nccl+mpi"))

    def test_16_bits_skip_the_same_steps_and_resume(self):
        samples = bytearray((self.folder / "training").read_bytes())
        last_input = len(samples) - 47 * 8 - 4
        samples[last_input : last_input + 4] = array.array("f", [3e4]).tobytes()
        (self.folder / "training").write_bytes(samples)
        flags = f"--model mlp {self.data} --global-batch 6 --dtype fp16 --no-shuffle --lr 0.01"
        flags += " --schedule constant"
        plain = self.run_in("plain", 2, f"{flags} --steps 10")
        self.assertGreater(plain.summary()["skipped_steps"], 0)
        self.train(2, f"{flags} --steps 8 --zero 3")
        self.train(2, "--resume --steps 10 --zero 2 --compress bf16")
        self.assertEqual(self.out.summary()["skipped_steps"], plain.summary()["skipped_steps"])
        self.assertLess(distance(self.out.weights(), plain.weights()), 1e-3)


class Parts(FaultTest):
    WRITE = "fsync out/checkpoints/step-#.parts-#/part-#.safetensors.partial"

    def part_fault(self, code, **how):
        return self.fault(self.folder, self.WRITE, code, **how) | {"ROUNDEL_TEST_FAULT_RANK": "1"}

    def listing(self):
        return sorted(path.name.split("-")[1] for path in self.out.path.glob("checkpoints/step-*"))

    def test_a_run_killed_during_a_save_resumes_on_other_ranks_and_another_stage(self):
        flags = f"{self.recipe} --optimizer sgd --steps 16"
        fault = self.part_fault(STALL, skip=2) | {"ROUNDEL_TIMEOUT": "30m"}
        job = self.start(3, f"{flags} --zero 3", variables=fault)
        written = "checkpoints/step-000000012.parts-*/part-00002.safetensors"
        job.wait_until(lambda: list(self.out.path.glob(written)))
        pids = [job.pid(rank) for rank in range(3)]
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        job.wait_for_death(pids)
        self.assertEqual(self.out.steps(), [4, 8])
        (unfinished,) = self.out.path.glob("checkpoints/step-000000012.*")
        self.assertIn("from step 8", self.train(2, "--resume --zero 2"))
        self.assertFalse(unfinished.exists())
        self.assertLess(distance(self.out.weights(), self.undisturbed(1, flags).weights()), 2e-6)

    def test_a_missing_or_damaged_part_is_named_and_the_checkpoint_before_is_used(self):
        self.train(2, f"{self.recipe} --zero 3 --steps 16 --keep-checkpoints 4")
        missing, changed, short = (parts_of(self.out.checkpoint(step))[1] for step in (16, 12, 8))
        missing.unlink()
        changed.write_bytes(changed.read_bytes()[:-1] + b"\x01")
        short.write_bytes(short.read_bytes()[:-4])
        output = self.train(2, "--resume --steps 20")
        for fault in (f"{missing} is missing", f"{changed} fails its", f"{short}: is truncated"):
            self.assertIn(fault, output)
        self.assertIn("Falling back to step 4", output)
        self.assertEqual(len(list(self.out.path.glob("checkpoints/*.damaged"))), 6)
        expected = self.undisturbed(2, f"{self.recipe} --zero 3 --steps 20")
        self.assertTrue(self.out.model() == expected.model())

    def test_a_part_that_is_out_of_reach_is_not_taken_for_damage(self):
        self.train(1, f"{self.recipe} --zero 3 --steps 8")
        folder = parts_of(self.out.checkpoint(8))[0].parent
        folder.chmod(0o600)
        self.addCleanup(folder.chmod, 0o700)
        # Without these capabilities, root has to obey permissions too.
        plain = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
        command = [*plain, os.environ["ROUNDEL_TEST_TRAIN"], "--resume", "--out", self.out.path]
        job = subprocess.run(command, capture_output=True, text=True, timeout=120)
        self.assertEqual(job.returncode, 2, job.stderr)
        self.assertIn("part-00000.safetensors: Permission denied", job.stderr)
        self.assertEqual(self.out.steps(), [4, 8])

    def test_a_rank_that_cannot_write_is_named_and_the_last_checkpoint_stays(self):
        fault = self.part_fault(errno.EIO, skip=1)
        output = self.train(2, f"{self.recipe} --zero 2 --steps 12", variables=fault)
        self.assertRegex(output, r"step 8 was not saved: .*part-00001.* rank 1 on .*Input/output")
        self.assertEqual(self.listing(), ["000000004.parts", "000000004.safetensors"])

    def test_weights_that_are_not_finite_are_not_saved(self):
        self.train(2, f"{self.recipe} --optimizer sgd --zero 3 --steps 1 --checkpoint-every 1")
        output = self.train(2, "--resume --steps 40 --lr 9e37 --weight-decay 1e30", 1)
        self.assertIn("step 2 was not saved: it holds NaN or infinite values", output)
        self.assertEqual(self.listing(), ["000000001.parts", "000000001.safetensors"])

    def test_a_rank_that_cannot_read_has_the_job_save_the_step_before(self):
        self.check_a_failed_read_saves(2, "--zero 3 --accumulate 2 --epochs 12")


class Unshared(ZeroTest):
    def test_a_folder_that_one_rank_does_not_see_is_refused_before_anything_is_written(self):
        (self.folder / "local").mkdir()
        train = [os.environ["ROUNDEL_TEST_TRAIN"], *shlex.split(self.cnn), "--zero=3"]
        train += ["--out", self.folder / "local/out"]
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
        launcher = shlex.split(os.environ["ROUNDEL_TEST_MPIRUN"])
        command = [*launcher, "-np", "1", *train, ":", "-np", "1", *hide, self.folder / "local"]
        job = subprocess.run([*command, *train], capture_output=True, text=True, timeout=120)
        self.assertEqual(job.returncode, 2, job.stderr)
        self.assertRegex(job.stderr, "rank 1 on .* does not see this folder.* or --zero 1")
        self.assertEqual(list((self.folder / "local").iterdir()), [])


if __name__ == "__main__":
    unittest.main()
