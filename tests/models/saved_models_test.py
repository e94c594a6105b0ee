"""A saved model describes itself: `--init-from`, `predict` and `chat` need no flags.

meson.build says which programs the environment names.
"""

import array
import json
import math
import os
import shutil
import subprocess
import sys
import unittest
import zlib
from pathlib import Path
from unittest import mock

from pictures import colours, write_classes

sys.path.insert(0, str(Path(__file__).parents[1] / "train/checkpoint"))
from jobs import (  # noqa: E402
    JobTest,
    Results,
    read_safetensors,
    tensors_of,
    write_dataset,
    write_safetensors,
)

FIXTURES = Path(__file__).parent / "fixtures"
FIT = "--schedule constant --no-augment --optimizer adam"
# These flags leave the weights as they were loaded, so a test sees what was done with the head.
STILL = "--steps 1 --lr 0"


def metadata_of(path):
    with path.open("rb") as file:
        return json.loads(file.read(int.from_bytes(file.read(8), "little")))["__metadata__"]


def description_of(path):
    return {key: value for key, value in metadata_of(path).items() if "checkpoint" not in key}


def edit_metadata(path, edit):
    header, data = read_safetensors(path)
    header["__metadata__"] = edit(header["__metadata__"])
    write_safetensors(path, header, data)


def head_rows(path, name, classes):
    values = array.array("f", tensors_of(path)[name])
    width = len(values) // classes
    return [values[start : start + width] for start in range(0, len(values), width)]


class SavedModelTest(JobTest):
    def setUp(self):
        super().setUp()
        write_classes(self.folder / "all", colours())
        write_classes(self.folder / "subset", colours("green", "red"))
        self.model = self.out.path / "model.safetensors"
        self.next = Results(self.folder / "next")
        self.next_model = self.next.path / "model.safetensors"

    def start_from(self, source, flags, ranks=1, status=0):
        """Runs into `self.next`, and returns the output."""
        shutil.rmtree(self.next.path, ignore_errors=True)
        output = self.train(ranks, f"--init-from {source} {flags} --out next", status)
        self.assertEqual(self.next.path.exists(), status == 0)
        return output

    def evaluate(self, source, data, ranks=1):
        path = self.folder / data
        self.output = self.start_from(source, f"--steps 0 --data {path} --val-data {path}", ranks)
        return self.next.summary()

    def tool(self, *words, questions=b"", status=0):
        """Returns standard output and standard error."""
        done = subprocess.run(
            [os.environ["ROUNDEL_TEST_TOOL"], *words],
            cwd=self.folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            input=questions,
            capture_output=True,
            timeout=300,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout.decode(), done.stderr.decode()

    def predictions(self, source, data):
        """Returns each image's folder, its likeliest class, and each class's probability."""
        lines = map(json.loads, self.tool("predict", source, data, "--json")[0].splitlines())
        return [
            (
                Path(line["file"]).parent.name,
                line["top"][0]["name"],
                {entry["name"]: entry["probability"] for entry in line["top"]},
            )
            for line in lines
        ]

    def figures_of(self, predictions):
        losses = [-math.log(shares[truth]) for truth, _, shares in predictions]
        right = sum(truth == guess for truth, guess, _ in predictions)
        return {"val_loss": sum(losses) / len(losses), "val_accuracy": right / len(losses)}

    def assert_figures(self, actual, expected):
        loss = expected["val_loss"]
        self.assertAlmostEqual(actual["val_loss"], loss, delta=2e-5 * max(loss, 1))
        self.assertAlmostEqual(actual["val_accuracy"], expected["val_accuracy"])

    def fit(self, flags=""):
        self.train(
            1, f"--model mlp --image-size 6 --data all --val-data all {FIT} --epochs 5 {flags}"
        )
        return self.out.summary()

    def stop(self):
        """Makes the finished run look like one that was stopped."""
        (self.out.path / "summary.json").unlink()
        self.model.unlink()


class EveryModel(SavedModelTest):
    """Each file of a run gives the figure that training reported for its weights."""

    def sources(self):
        epochs = [line for line in self.out.metrics() if line["kind"] == "epoch"]
        best = max(epochs, key=lambda line: (line["val_accuracy"], -line["val_loss"]))
        return {
            "out": epochs[-1],
            "out/best.safetensors": best,
            str(self.out.checkpoint(epochs[-1]["step"])): epochs[-1],
        }

    def check(self, model, side, rate):
        # Two classes swap colours between the splits, so further training makes validation worse.
        write_classes(self.folder / "train", {"blue": "blue", "green": "red", "red": "green"})
        flags = f"--model {model} --image-size {side} --lr {rate} --schedule constant --no-augment"
        self.train(1, f"{flags} --data train --val-data all --epochs 2")
        for source, reported in self.sources().items():
            with self.subTest(source=source):
                self.assert_figures(self.evaluate(source, "all"), reported)
                self.assertIn(f"samples of 3x{side}x{side}", self.output)
                predictions = self.predictions(source, "all")
                self.assert_figures(self.figures_of(predictions), reported)
                subset = [one for one in predictions if one[0] != "blue"]
                self.assert_figures(self.evaluate(source, "subset"), self.figures_of(subset))


class SmallModels(EveryModel):
    def test_mlp(self):
        self.check("mlp", 9, 0.05)
        self.assertNotEqual(self.sources()["out/best.safetensors"], self.sources()["out"])

    def test_cnn(self):
        self.check("cnn", 17, 0.05)

    def test_seq2seq(self):
        # Every answer is cut to three tokens, so the two halves weigh the same.
        halves = {
            "first": "one two three four\tfive six seven eight nine\n",
            "second": "nine eight seven six\tfive four three two\n",
        }
        for name, text in (halves | {"both": "".join(halves.values())}).items():
            (self.folder / name).write_text(text)
        flags = f"--model seq2seq --hidden-size 12 --max-tokens 3 {FIT} --lr 0.1 --epochs 8"
        self.train(1, f"{flags} --data both --val-data both")
        for source, reported in self.sources().items():
            with self.subTest(source=source):
                self.assert_figures(self.evaluate(source, "both"), reported)
                first, second = (self.evaluate(source, half) for half in halves)
                mean = {key: (first[key] + second[key]) / 2 for key in ("val_loss", "val_accuracy")}
                self.assert_figures(mean, reported)
                self.assertEqual(reported["val_accuracy"], 1)
                answers = self.tool("chat", source, questions=b"one two three\nnine eight seven")[0]
                self.assertEqual(answers, "five six seven\nfive four three\n")


class LargeModels(EveryModel):
    def sources(self):
        """One writer makes all three files for every model, so one model tests the other two."""
        sources = super().sources()
        return sources if self.id().endswith("resnet18") else {"out": sources["out"]}

    def test_resnet18(self):
        self.check("resnet18", 40, 0.01)

    def test_resnet34(self):
        self.check("resnet34", 33, 0.01)

    def test_efficientnet_b0(self):
        self.check("efficientnet_b0", 35, 0.01)

    def test_resnet50(self):
        self.check("resnet50", 36, 0.001)

    def test_resnet101(self):
        self.check("resnet101", 33, 0.001)

    def test_inception3(self):
        self.check("inception3", 75, 0.001)

    def test_vgg16(self):
        self.check("vgg16", 32, 0.01)


class Classes(SavedModelTest):
    def test_an_evaluation_matches_them_by_name_and_keeps_the_model(self):
        self.fit()
        predictions = self.predictions("out", "subset")
        self.assert_figures(self.evaluate(self.model, "subset", 3), self.figures_of(predictions))
        self.assertEqual(self.next.model(), self.out.model())
        self.assertIn("classes blue, green, red\n", self.output)
        self.assertIn(f"4 for validation from {self.folder}/subset\n", self.output)

        write_classes(self.folder / "one", colours("red"))
        self.start_from("out", "--steps 0 --val-data one")
        self.assert_figures(self.next.summary(), self.figures_of(predictions[2:]))

        write_classes(self.folder / "shifted", colours("green", "red") | {"sky": "blue"})
        output = self.start_from("out", "--steps 0 --data shifted --val-data shifted", status=2)
        self.assertIn('shifted: has the class "sky", which out does not have', output)
        output = self.start_from("out", "--steps 0 --data all --num-classes 4", status=2)
        self.assertIn("--num-classes: is 4, but out has 3 classes", output)

    def test_a_name_matches_however_its_accents_are_encoded(self):
        write_classes(self.folder / "composed", {"ros\u00e9": "red", "blue": "blue"})
        write_classes(self.folder / "apart", {"rose\u0301": "red"})
        fitted = self.fit("--data composed --val-data apart")
        self.assertEqual(fitted["val_accuracy"], 1)
        self.assert_figures(self.evaluate("out", "apart"), fitted)

    def test_weights_without_names_match_only_all_of_their_classes(self):
        fitted = self.fit()
        edit_metadata(self.model, lambda _: {})
        flags = "--steps 0 --image-size 6 --val-data"
        self.assertIn("does not name its classes", self.start_from(self.model, f"{flags} all"))
        self.assert_figures(self.next.summary(), fitted)
        output = self.start_from(self.model, f"{flags} subset", status=2)
        self.assertIn("subset: has 2 classes, but", output)

    def test_fine_tuning_keeps_the_rows_of_the_classes_that_stay(self):
        self.fit()
        _, green, red = head_rows(self.model, "fc3.weight", 3)
        write_classes(self.folder / "shifted", colours("green", "red") | {"sky": "blue"})
        output = self.start_from("out", f"--data shifted {STILL}")
        self.assertIn("Kept: green, red. New: sky. Dropped: blue\n", output)
        rows = head_rows(self.next_model, "fc3.weight", 3)
        self.assertEqual(rows[:2], [green, red])
        self.assertNotIn(rows[2], head_rows(self.model, "fc3.weight", 3))
        biases = head_rows(self.next_model, "fc3.bias", 3)
        self.assertEqual(biases[:2], head_rows(self.model, "fc3.bias", 3)[1:])
        self.assertEqual(metadata_of(self.next_model)["roundel.class_names"], "green\nred\nsky\n")

        write_classes(self.folder / "others", {"x": "blue", "y": "green", "z": "red"})
        output = self.start_from("out", f"--data others {STILL}")
        self.assertIn("has other classes than this run, so the last layer is replaced", output)
        before, after = tensors_of(self.model), tensors_of(self.next_model)
        self.assertEqual(after["fc2.weight"], before["fc2.weight"])
        self.assertNotEqual(after["fc3.weight"], before["fc3.weight"])

    def test_training_needs_two(self):
        write_classes(self.folder / "outer/photos", colours())
        self.assert_refused(1, "--model mlp --data outer", 'has only one class, "photos"')

    def test_their_names_stay_text(self):
        write_classes(self.folder / "odd", {"a\x1b[2J": "red", "b\u202e\x9b": "green"}, 1)
        output = self.train(1, "--model mlp --data odd --steps 1")
        self.assertIn("classes a\\x1B[2J, b\\xE2\\x80\\xAE\\xC2\\x9B\n", output)
        image = self.folder / "x\n  100.0%  forged.png"
        shutil.copy(self.folder / "all/red/0.png", image)
        (self.folder / "\x1b[2J.png").touch()
        plain = self.tool("predict", "out", image, "\x1b[2J.png", status=2)
        self.assertEqual(plain[0].count("\n"), 3)
        as_json = self.tool("predict", "out", image, "--json")[0]
        self.assertEqual(json.loads(as_json)["file"], str(image))
        refusal = self.tool("predict", "\x1b[2J", image, status=2)[1]
        for text in (output, *plain, as_json, refusal):
            self.assertNotRegex(text, "[\x1b\u202e\x9b]")


class Opening(SavedModelTest):
    def test_a_stopped_run_gives_its_newest_checkpoint(self):
        fitted = self.fit("--epochs 2")
        stale = self.out.model()
        extended = self.fit("--resume --epochs 3")
        self.assertNotEqual(extended["val_loss"], fitted["val_loss"])
        exported = self.out.model()
        self.assertEqual(description_of(self.out.checkpoint(3)), description_of(self.model))
        self.stop()
        self.model.write_bytes(stale)  # An extended run keeps the model of its earlier end.
        self.assert_figures(self.evaluate("out", "all"), extended)
        newest = "using out/checkpoints/step-000000003.safetensors"
        self.assertIn(newest, self.output)
        self.assertIn(newest, self.tool("predict", "out", "all")[1])

        self.assertIn(
            "only saved", self.start_from("out/checkpoints/best.safetensors", "--steps 0")
        )
        self.assertEqual(self.next.model(), exported)

    def test_a_run_that_a_signal_stopped_can_chat_and_is_reported_with_its_perplexity(self):
        (self.folder / "pairs").write_text("one\ttwo\n")
        flags = f"--model seq2seq --hidden-size 8 {FIT} --lr 0.1 --data pairs --val-data pairs"
        job = self.start(1, f"{flags} --epochs 1000000")
        job.wait_until(lambda: "epoch 20/" in job.output())
        job.signal(0)
        self.finish(job, 75)
        self.assertEqual(self.tool("chat", "out", questions=b"one")[0], "two\n")
        self.assertRegex(self.tool("report", "out")[0], r"Validation: loss \S+, perplexity 1\.")
        self.assertIn("<h2>Perplexity</h2>", (self.out.path / "report.html").read_text())

    def test_runs_are_compared_by_what_their_checkpoints_hold(self):
        self.fit("--epochs 1")
        self.train(1, "--config out/config.toml --out same")
        self.train(1, "--config out/config.toml --init-from out --image-size 6 --out tuned")
        self.train(1, "--config out/config.toml --val-data subset --out other")
        self.train(1, "--config out/config.toml --image-size 8 --out larger")
        self.assertRegex(self.tool("report", "out", "same")[0], "No setting .* differs")
        said = self.tool("report", "out", "same", "tuned")[0]
        self.assertRegex(said, r"seconds +init_from\n")
        self.assertNotIn("Caution", said)
        said = self.tool("report", "out", "other", "same")[0]
        self.assertIn("do not compare (A, C: 6 samples of 3x6x6; B: 4 samples of 3x6x6)", said)
        self.assertNotIn("Caution", self.tool("report", "out", "larger")[0])
        shutil.copytree(self.folder / "all", self.folder / "copy")
        self.train(1, "--config out/config.toml --image-size 8 --val-data copy --out copied")
        self.assertIn("with the same labels", self.tool("report", "out", "copied")[0])

    def test_shapes_tell_the_two_vits_apart(self):
        self.train(
            1, "--model vit_tiny_patch16_224 --image-size 16 --data all --steps 0 --out tiny"
        )
        names = tensors_of(self.folder / "tiny/model.safetensors")
        # Only the class token has a true shape, so the refusal shows which model was chosen.
        for width in (192, 768):
            header, end = {}, 0
            for name in names:
                shape = [1, 1, width] if name == "cls_token" else [1]
                start, end = end, end + 4 * shape[-1]
                header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
            write_safetensors(self.folder / "bare", header, bytes(end))
            self.assertIn(f"[{width}", self.start_from("bare", "--data all --steps 1", status=2))

    def test_what_is_not_a_model_is_named(self):
        self.fit("--epochs 1")
        self.assertIn("holds neither", self.start_from("all", "--data all", status=2))
        output = self.start_from("out", "--data all --model cnn", status=2)
        self.assertIn("it holds the model mlp, not cnn", output)
        self.assertIn("--data", self.start_from("out", "--steps 1", status=2))
        self.assertIn("Use roundel predict", self.tool("chat", "out", status=2)[1])
        checkpoint = self.out.checkpoint(1)
        checkpoint.write_bytes(checkpoint.read_bytes()[:-1] + b"\x01")
        self.assertIn("fails its checksum", self.tool("predict", checkpoint, "all", status=2)[1])

    def test_fine_tuning_and_its_resumption_keep_the_size_and_the_framing(self):
        self.fit("--epochs 1")
        self.start_from("out", f"--data subset {FIT} --epochs 2")
        whole = self.next.model()
        description = description_of(self.next_model)
        self.assertEqual(description["roundel.input"], "3x6x6")
        self.assertEqual(description["roundel.framing"], "photograph")
        self.start_from("out", f"--data subset {FIT} --epochs 2 --steps 1")
        shutil.rmtree(self.out.path)
        self.train(1, "--resume --epochs 2 --out next")
        self.assertEqual(self.next.model(), whole)
        (self.folder / "subset/red").rename(self.folder / "subset/ruby")
        output = self.train(1, "--resume --epochs 3 --out next")
        self.assertIn("were green, red and are now called green, ruby", output)

    def test_arrays_that_differ_from_those_of_training_get_a_warning(self):
        self.fit("--epochs 1")
        write_dataset(self.folder / "arrays", 3, shape=(3, 6, 6))
        self.evaluate("out", "arrays")
        self.assertRegex(self.output, "trained on 3x6x6 photographs, but .* 3x6x6 arrays of floats")
        self.assertEqual(self.next.model(), self.out.model())

    def test_chat_answers_each_line_and_prints_only_text(self):
        (self.folder / "pairs").write_text("one\tfirst\ntwo\tsecond\n")
        self.train(1, f"--model seq2seq --hidden-size 8 --data pairs {FIT} --lr 0.1 --epochs 12")
        self.start_from("out", "--steps 0")
        self.assertEqual(self.next.model(), self.out.model())
        self.stop()
        answers, messages = self.tool("chat", "out", questions=b"one\rtwo\r\none\r")
        self.assertEqual(answers, "first\nsecond\nfirst\n")
        self.assertIn("step-000000012.safetensors", messages)
        key = "roundel.vocabulary"
        edit_metadata(self.next_model, lambda old: old | {key: old[key].replace("fir", "\x1b")})
        self.assertEqual(self.tool("chat", "next", questions=b"one")[0], "\\x1Bst\n")


class OwnModels(SavedModelTest):
    def setUp(self):
        super().setUp()
        program = {"ROUNDEL_TEST_TRAIN": os.environ["ROUNDEL_TEST_OWN_MODELS"]}
        patch = mock.patch.dict(os.environ, program)
        patch.start()
        self.addCleanup(patch.stop)

    def test_a_head_without_a_bias(self):
        self.train(1, f"--data letters:abc {FIT} --lr 0.1 --epochs 20")
        self.assertEqual(self.out.summary()["val_accuracy"], 1)
        self.start_from(self.model, "--data letters:cb --steps 0")
        self.assertEqual(self.next.summary()["val_accuracy"], 1)
        rows = head_rows(self.model, "head.weight", 3)
        self.start_from(self.model, f"--data letters:ca {STILL}")
        self.assertEqual(head_rows(self.next_model, "head.weight", 2), [rows[2], rows[0]])
        self.assertIn('the model "unbiased"', self.tool("predict", "out", "all", status=2)[1])

        edit_metadata(self.model, lambda _: {})
        self.start_from(self.model, f"--data letters:abc --num-classes 3 {STILL}")
        self.assertEqual(head_rows(self.next_model, "head.weight", 3), rows)

    def test_validation_data_is_matched_by_name(self):
        self.train(1, f"--data letters:abc --val-data letters:cab {FIT} --lr 0.1 --epochs 20")
        self.assertEqual(self.out.summary()["val_accuracy"], 1)

    def test_each_token_is_checked_against_what_it_indexes(self):
        flags = "--model translator --steps 1 --num-classes"
        for classes, tokens, cause in (
            (5000, "4,4999,4,5", "token 4999 in its question, but its embedding has 10 words"),
            (30, "4,5,20,5", "token 20 in its answer, but its embedding has 20 words"),
            (8, "4,5,4,8", "token 8 in its answer, but the output layer has 8 words"),
        ):
            self.assert_refused(
                2, f"{flags} {classes} --data tokens:{tokens}", "sample 5 has", cause
            )
        # A question never reaches the output layer, nor an answer's last token the embedding.
        self.train(1, f"{flags} 8 --data tokens:9,5,4,5 --out wide-source")
        self.train(1, f"{flags} 30 --data tokens:4,5,4,29 --out wide-output")

    def test_built_in_dialogues_are_checked_too(self):
        self.assert_refused(1, "--model talker --data synthetic", "synthetic data: sample 0 has")

    def test_other_data_that_a_model_cannot_read(self):
        self.assert_refused(1, "--data letters:-", "sample 5", "the label -1")
        self.assert_refused(1, "--data tokens:4,4,4,4 --num-classes 5", "holds tokens")


class Release(SavedModelTest):
    """Roundel 0.1.0 wrote the fixtures; see README.md beside them."""

    def setUp(self):
        super().setUp()
        self.checkpoint = self.out.checkpoint(3)
        self.checkpoint.parent.mkdir(parents=True)
        shutil.copy(FIXTURES / "mlp-checkpoint.safetensors", self.checkpoint)
        shutil.copy(FIXTURES / "mlp-model.safetensors", self.model)
        self.reported = self.reported_in(self.checkpoint)

    def reported_in(self, checkpoint):
        run = json.loads(metadata_of(checkpoint)["roundel.checkpoint"])["run"]
        score = run["last_epoch"]["validation"]
        targets = score["targets"]
        return {"val_loss": score["loss_sum"] / targets, "val_accuracy": score["correct"] / targets}

    def point_at(self, data):
        def edit(metadata):
            record = json.loads(metadata["roundel.checkpoint"])
            record["run"]["flags"] |= {"--data": str(data), "--val-data": str(data)}
            text = json.dumps(record)
            checksum = str(zlib.crc32(text.encode()))
            return metadata | {"roundel.checkpoint": text, "roundel.checkpoint.crc32": checksum}

        edit_metadata(self.checkpoint, edit)

    def check(self, source):
        predictions = self.predictions(source, "all")
        self.assert_figures(self.figures_of(predictions), self.reported)
        self.assert_figures(self.evaluate(source, "subset"), self.figures_of(predictions[2:]))

    def test_a_model_file_and_the_checkpoint_beside_it(self):
        self.point_at(self.folder / "gone")
        self.check(self.model)
        self.check(self.checkpoint)

    def test_a_stopped_run_is_described_by_its_data(self):
        self.model.unlink()
        self.point_at(self.folder / "all")
        self.check("out")
        self.train(1, "--resume --epochs 4")
        self.assertEqual(metadata_of(self.model)["roundel.class_names"], "blue\ngreen\nred\n")

    def test_a_checkpoint_whose_data_has_changed_keeps_its_sizes_and_says_what_is_lost(self):
        self.model.unlink()
        write_classes(self.folder / "changed", {"a": "red", "b": "green", "c": "blue"})
        self.point_at(self.folder / "changed")
        self.assert_figures(self.evaluate("out", "all"), self.reported)
        self.assertIn("its classes have no names", self.output)
        self.assertIn("%  class 2\n", self.tool("predict", "out", "all")[0])

    def test_a_checkpoint_of_dialogues(self):
        checkpoint = FIXTURES / "seq2seq-checkpoint.safetensors"
        (self.folder / "pairs").write_text("one\tfirst of all of them\ntwo\tsecond\n")
        self.assert_figures(self.evaluate(checkpoint, "pairs"), self.reported_in(checkpoint))
        answers = self.tool("chat", checkpoint, questions=b"two\none")[0]
        self.assertEqual(answers, "second\nfirst of all\n")


if __name__ == "__main__":
    unittest.main()
