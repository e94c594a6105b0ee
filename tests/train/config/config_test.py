"""`train --config`, and the config.toml from which it repeats a run."""

import json
import os
import shlex
import sys
import unittest
from pathlib import Path

TESTS = Path(__file__).parents[2]
sys.path[:0] = [str(TESTS / name) for name in ("train/checkpoint", "train/language", "models")]
from jobs import JobTest, Results  # noqa: E402
from language_jobs import GPT2, random_tokens, write_tokens  # noqa: E402
from pictures import colours, write_classes  # noqa: E402


def lines_of(path):
    return [line for line in path.read_text().splitlines() if line and line[0] != "#"]


class ConfigTest(JobTest):
    def setUp(self):
        super().setUp()
        self.config = self.out.path / "config.toml"

    def repeat(self, ranks, weights="model.safetensors"):
        """The repeat starts in another folder, where no relative path of the run leads anywhere."""
        start, self.folder = self.folder, self.folder / "elsewhere"
        self.folder.mkdir()
        output = self.train(ranks, f"--config {self.config}")
        again, self.folder = Results(self.folder / "out"), start
        self.assertTrue(
            (again.path / weights).read_bytes() == (self.out.path / weights).read_bytes()
        )
        self.assertEqual(lines_of(again.path / "config.toml"), lines_of(self.config))
        self.assertNotIn("no effect", output)
        return again


class Repeating(ConfigTest):
    def test_the_file_holds_what_was_resolved_and_nothing_that_would_stop_a_repeat(self):
        name = "a \"b\" \\ 'é'\n#.st"
        (self.folder / "training").rename(self.folder / name)
        flags = (
            "--model mlp --batch-size 3 --accumulate 2 --optimizer adam --dropout 0.1 --epochs 3"
        )
        flags += f" --seed {2**64 - 1} --resume --time-limit 1h --timeline out/trace.json"
        self.train(1, f"{flags} --data {shlex.quote(name)}")
        lines = lines_of(self.config)
        for line in ("lr = 0.001", "betas = [0.9, 0.999]", "num-classes = 4", 'device = "cpu"'):
            self.assertIn(line, lines)
        self.assertNotRegex("\n".join(lines), "(?m)^(out|resume|time-limit|timeline|momentum) =")
        self.assertEqual(self.repeat(1).metrics(), self.out.metrics())

    def test_a_sharded_run_and_a_file_to_which_the_stage_was_added(self):
        self.train(1, f"{self.recipe} --steps 2 --zero 3")
        self.assertEqual(self.repeat(1).summary()["exchange_method"], "--zero 3")
        self.config.write_text(self.config.read_text() + "shard-optimizer = false\n")
        self.assertIn("with --zero 3", self.train(1, f"--config {self.config} --out edited"))

    def test_fine_tuning_that_was_resumed_and_extended_on_two_ranks(self):
        write_classes(self.folder / "two", colours("green", "red"))
        write_classes(self.folder / "three", colours(), count=3)
        self.train(1, "--model mlp --image-size 6 --data two --epochs 1 --out base")
        flags = f"--data {self.folder}/three --global-batch 5 --schedule constant --lr 0.01"
        self.train(2, f"--init-from base {flags} --steps 3")
        self.train(2, "--resume --epochs 3 --batch-size 3")  # The global batch stays 5.
        text = self.config.read_text()
        self.assertIn(f'init-from = "{self.folder.resolve()}/base"', text)
        self.assertIn("#   At step 3, a resumed job changed --steps from 3 to none.", text)
        self.repeat(2)

    def test_a_run_that_was_paused_and_resumed_from_its_own_file(self):
        self.train(1, f"{self.recipe} --epochs 1 --out base")
        self.train(1, f"{self.data} --init-from base --global-batch 6 --epochs 2 --steps 5")
        output = self.train(1, f"--config {self.config} --resume --steps 16")
        self.assertNotIn("is now", output)
        self.assertEqual(self.repeat(1).metrics()[-1]["step"], 16)

    def test_another_loss_with_a_held_out_share_a_frozen_part_and_augmentation(self):
        write_classes(self.folder / "photos", colours(), count=4)
        flags = "--model mlp --image-size 6 --data photos --global-batch 4 --epochs 2 --loss bce"
        self.train(1, f"{flags} --val-split 0.25 --freeze 'fc1.*' --augment flip,mixup")
        self.assertIn('augment = ["flip", "mixup"]', lines_of(self.config))
        self.assertEqual(self.repeat(1).metrics(), self.out.metrics())

    def test_dialogues(self):
        (self.folder / "pairs.tsv").write_text("one two\tthree four\nfive\tsix one\n" * 4)
        self.train(
            1, "--model seq2seq --hidden-size 8 --data pairs.tsv --global-batch 3 --epochs 2"
        )
        self.repeat(1)

    def test_a_language_model_with_lora(self):
        write_tokens(self.folder / "tokens.bin", random_tokens(200))
        (self.folder / "shape").mkdir()
        (self.folder / "shape/config.json").write_text(json.dumps(GPT2))
        self.train(1, "--model shape --data tokens.bin --seq-len 9 --lora-rank 2 --steps 2")
        self.repeat(1, "adapter_model.safetensors")

    def test_a_path_that_toml_cannot_hold_is_not_dropped_in_silence(self):
        os.rename(self.folder / "validation", bytes(self.folder) + b"/caf\xe9")
        self.train(1, "--model mlp --data training --val-data caf\udce9 --epochs 1")
        self.assertRegex(self.config.read_text(), "val-data = .* # This is not UTF-8")
        self.assertIn("caf\ufffd", self.train(1, f"--config {self.config} --out again", 2))


class OwnFiles(ConfigTest):
    def test_a_file_in_out_is_kept_and_only_rank_0_reads_it(self):
        self.out.path.mkdir()
        own = f'model = "mlp"\ndata = "{self.folder}/training"\nepochs = 1\n'
        self.config.write_text(own)
        self.assertIn("is your own file", self.train(2, "--config out/config.toml"))
        self.train(1, "--config out/config.toml --resume --epochs 2")
        self.assertEqual(self.config.read_text(), own)
        self.assertEqual(len(list(self.out.path.glob("*.toml"))), 2)
        resolved = self.out.path / "config.resolved.toml"
        self.assertIn("epochs = 2", lines_of(resolved))
        self.assertIn("changed the number of ranks from 2 to 1", resolved.read_text())
        self.assertIn("changed the schedule's length in steps from 1 to 2", resolved.read_text())

        edited = resolved.read_text().replace("epochs = 2", "epochs = 3")
        resolved.write_text(edited)
        self.train(1, f"--config {resolved} --resume")
        self.assertEqual((self.out.summary()["epochs"], resolved.read_text()), (3, edited))

    def test_the_example_in_the_manual(self):
        manual = (TESTS.parent / "docs/settings.md").read_text()
        (self.folder / "own.toml").write_text(manual.split("```toml")[1].split("```")[0])
        self.train(1, f"--config own.toml --model mlp {self.data} --steps 0")
        self.assertIn("lr = 0.0003", lines_of(self.config))

    def test_a_bad_or_missing_file_is_named_once(self):
        (self.folder / "bad.toml").write_text("epochs = 1\nlearning_rate = 0.1\n")
        cause = "bad.toml, line 2: learning_rate: is not a setting; the nearest is lr"
        self.assert_refused(2, "--config bad.toml", cause)
        self.assert_refused(1, "--config none.toml", "none.toml", "No such file")


if __name__ == "__main__":
    unittest.main()
