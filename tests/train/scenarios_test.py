"""What goes wrong in other distributed trainers, cut down to small runs of `train`."""

import array
import contextlib
import fcntl
import json
import math
import operator
import os
import pty
import random
import re
import struct
import subprocess
import sys
import termios
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "checkpoint"))
from jobs import JobTest, Results, tensors_of, write_dataset, write_samples  # noqa: E402

PLAIN = "--no-shuffle --schedule constant --optimizer sgd --momentum 0 --weight-decay 0"


def floats_of(results):
    tensors = tensors_of(results.path / "model.safetensors")
    kept = (values for name, values in tensors.items() if not name.endswith("tracked"))
    return array.array("f", b"".join(kept))


class Scenario(JobTest):
    runs = 0

    def run_of(self, ranks, flags):
        self.runs += 1
        self.output = self.train(ranks, f"{flags} --out run{self.runs}")
        return Results(self.folder / f"run{self.runs}")

    def samples(self, name, rows, labels):
        inputs = array.array("f", (value for row in rows for value in row))
        write_samples(self.folder / name, [4], inputs.tobytes(), array.array("q", labels).tobytes())
        return f"--model mlp --num-classes 2 --data {self.folder / name}"


class Steps(Scenario):
    def test_the_progress_line_follows_the_width_of_the_terminal(self):
        for ranks in (1, 2):
            with self.subTest(ranks=ranks):
                self.resize_terminal_under(ranks)

    def resize_terminal_under(self, ranks):
        window, terminal = pty.openpty()
        for descriptor in (window, terminal):
            self.addCleanup(os.close, descriptor)
        os.set_blocking(window, False)
        shown = bytearray()

        def last_line_has(columns):
            with contextlib.suppress(BlockingIOError):
                shown.extend(os.read(window, 1 << 16))
            lines = re.findall(rb"\x1b\[K([^\r\n]*%  loss[^\r\n]*)\r", shown)
            return lines and len(lines[-1]) == columns

        flags = f"--model mlp --data synthetic --batch-size 1 --epochs 1000 --out on{ranks}"
        job = self.start(ranks, flags, stdout=terminal, variables={"TERM": "xterm"})
        for columns in (40, 25):
            fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
            job.wait_until(lambda room=columns - 1: last_line_has(room))
        job.end()

    def test_clipping_acts_on_the_reduced_gradient(self):
        # One input with both labels: the ranks' gradients are large, and nearly cancel.
        row = [0.5, -1, 1, 0.25]
        both = f"{self.samples('both', [row, row], [0, 1])} {PLAIN} --lr 1"
        start = floats_of(self.run_of(1, f"{both} --steps 0"))
        free = floats_of(self.run_of(2, f"{both} --steps 1"))
        alone = self.run_of(1, f"{self.samples('one', [row], [0])} {PLAIN} --lr 1 --steps 1")
        reduced, own = math.dist(start, free), math.dist(start, floats_of(alone)) / 2
        self.assertLess(2 * reduced, own)
        between = self.run_of(2, f"{both} --steps 1 --clip-norm {1.5 * reduced}")
        self.assertEqual(floats_of(between), free)
        below = self.run_of(2, f"{both} --steps 1 --clip-norm {reduced / 2}")
        self.assertAlmostEqual(math.dist(start, floats_of(below)) / reduced, 0.5, places=3)

    def test_a_nan_in_one_of_four_passes_leaves_the_next_step_clean(self):
        draw = random.Random(1)
        rows = [[draw.gauss(0, 1) for _ in range(4)] for _ in range(16)]
        rows[5][2] = math.nan
        flags = f"{PLAIN} --optimizer adam --batch-size 1 --accumulate 4 --epochs 1"
        flags += " --checkpoint-every 1"
        disturbed = self.run_of(2, f"{self.samples('all', rows, [0, 1] * 8)} {flags}")
        self.assertIn("skipped 1 of the first", self.output)
        clean = self.run_of(2, f"{self.samples('rest', rows[8:], [0, 1] * 4)} {flags}")
        self.assertEqual(floats_of(disturbed), floats_of(clean))
        self.assertEqual(disturbed.summary()["skipped_steps"], 1)
        self.assertEqual(disturbed.summary()["train_loss"], clean.summary()["train_loss"])

    def test_a_loss_that_stays_nan_ends_the_run_with_a_hint(self):
        flags = self.samples("nan", [[math.nan] * 4] * 8, [0, 1] * 4)
        output = self.train(2, f"{flags} --global-batch 2", 1)
        self.assertRegex(output, "the loss is not finite by step 12.*--lr")
        self.assertFalse((self.out.path / "model.safetensors").exists())
        self.assertEqual(self.out.steps(), [])

    def test_ranks_start_equal_but_draw_their_own_dropout_masks(self):
        row = [0.5, -1, 1, 0.25]
        flags = f"{PLAIN} --lr 1 --steps 1"
        twice, once = self.samples("twice", [row] * 2, [1, 1]), self.samples("once", [row], [1])
        for dropout, same in ((0, True), (0.5, False)):
            pair = self.run_of(2, f"{twice} {flags} --dropout {dropout}")
            alone = self.run_of(1, f"{once} {flags} --dropout {dropout}")
            self.assertEqual(math.dist(floats_of(pair), floats_of(alone)) < 1e-5, same)

    def test_all_ranks_stop_early_at_one_step(self):
        results = self.run_of(3, f"{self.recipe} --lr 0.01 --epochs 200 --patience 2")
        losses = [line["val_loss"] for line in results.metrics() if line["kind"] == "epoch"]
        self.assertEqual(losses.index(min(losses)), len(losses) - 3)
        summary = results.summary()
        self.assertEqual((summary["stopped_early"], summary["steps"]), (True, 8 * len(losses)))
        model = results.model()
        self.train(2, f"--resume --out {results.path}")
        self.assertEqual((results.summary()["steps"], results.model()), (summary["steps"], model))

    def test_less_patience_on_resuming_ends_with_a_summary_of_the_saved_weights(self):
        self.train(1, f"{self.recipe} --lr 0 --steps 29 --checkpoint-every 28")
        self.out.checkpoint(29).unlink()
        (self.out.path / "summary.json").unlink()  # As if the job had died after step 28.
        self.train(1, "--resume --steps 99 --patience 1")
        self.assertEqual(
            (self.out.summary()["steps"], self.out.summary()["stopped_early"]), (28, True)
        )

    def test_ranks_must_agree_on_the_passes_of_synchronised_norms(self):
        rank = f"{os.environ['ROUNDEL_TEST_TRAIN']} {self.recipe} --sync-bn --out out --accumulate"
        done = subprocess.run(
            f"{os.environ['ROUNDEL_TEST_MPIRUN']} -np 1 {rank} 1 : -np 1 {rank} 2".split(),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        self.assertEqual(done.returncode, 2, done.stderr)
        self.assertIn("--accumulate: must be the same on all ranks", done.stderr)

    def test_files_that_stall_for_every_rank_end_the_job_with_a_message(self):
        # Opening a pipe for writing blocks until someone reads it.
        self.train(1, f"{self.recipe} --steps 1")
        os.mkfifo(self.out.path / "model.safetensors.partial")
        output = self.train(1, "--resume --steps 2", 1, variables={"ROUNDEL_TIMEOUT": "3s"})
        self.assertIn("for the model to be written to --out", output)

    def test_a_run_that_has_not_learnt_is_flagged(self):
        idle = self.run_of(1, f"{self.recipe} --lr 0 --epochs 1")
        self.assertIn(f"caution {idle.summary()['learning_warning']}", self.output)
        self.assertIn("The model has not learnt", self.output)
        self.assertIsNone(self.run_of(1, self.recipe).summary()["learning_warning"])

    def alone(self, flags, before="", **variables):
        """Without the --threads that the other jobs get."""
        command = f"{before} {os.environ['ROUNDEL_TEST_TRAIN']} {flags}"
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
        return subprocess.run(
            command.split(),
            cwd=self.folder,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "one core has no idle threads")
    def test_openmps_variables_limit_the_threads_and_idle_ones_sleep_soon(self):
        flags = f"{self.recipe} --steps 1"
        self.assertIn("1 thread a rank", self.alone(flags, OMP_NUM_THREADS="1").stdout)
        for chosen, spins in (({}, "5000"), ({"OMP_WAIT_POLICY": "passive"}, "0")):
            shown = self.alone("--version", OMP_DISPLAY_ENV="verbose", **chosen).stderr
            self.assertEqual(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", shown)[-1], spins)

    def test_the_memory_check_heeds_ulimit_and_counts_the_ranks_of_the_node(self):
        flags = "--model resnet50 --data synthetic --steps 1 --batch-size"
        limited = self.alone(f"{flags} 100", before=f"prlimit --as={4 << 30}")
        self.assertEqual(limited.returncode, 2, limited.stderr)
        self.assertIn("ulimit -v allows 4.0 GiB", limited.stderr)
        # A sample needs about 70 MB, so one rank takes half of the machine.
        half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 140_000_000
        self.assertIn("for 4 ranks here", self.train(4, f"{flags} {half}", 2))

    def test_a_type_that_the_processor_lacks_is_refused_with_another(self):
        self.assertRegex(
            self.train(2, "--dtype fp16 --data synthetic", 2), "Use --dtype (bf16|fp32)"
        )

    def test_another_class_count_replaces_the_head(self):
        first = self.run_of(1, f"{self.recipe} --steps 3")
        model = first.path / "model.safetensors"
        flags = f"--steps 1 --lr 0 --init-from {model} --num-classes 7"
        second = self.run_of(2, f"{self.recipe} {flags}")
        self.assertIn(
            "has 4 classes and this run has 7, so the last layer is replaced", self.output
        )
        before, after = tensors_of(model), tensors_of(second.path / "model.safetensors")
        self.assertEqual(after["fc2.weight"], before["fc2.weight"])
        self.assertEqual(len(after["fc3.bias"]), 7 * 4)


class Norms(Scenario):
    def setUp(self):
        super().setUp()
        draw = random.Random(2)
        inputs = array.array("f", (draw.gauss(index // 1600, 1) for index in range(10 * 1600)))
        labels = array.array("q", [0, 1] * 5).tobytes()
        images = self.folder / "images"
        write_samples(images, [1, 40, 40], inputs.tobytes(), labels)
        self.resnet = f"--model resnet18 --data {images} --val-data {images} {PLAIN} --lr 0.01"

    def test_synchronised_norms_give_what_one_rank_gives_though_a_rank_has_no_sample(self):
        flags = f"{self.resnet} --global-batch 8 --epochs 1"  # Steps of 3+3+2 and 1+1+0.
        start = floats_of(self.run_of(1, f"{flags} --steps 0"))
        alone = floats_of(self.run_of(1, flags))
        together = floats_of(self.run_of(3, f"{flags} --sync-bn"))
        self.assertLess(math.dist(together, alone), 1e-3 * math.dist(start, alone))

    def test_synchronised_norms_make_one_step_on_any_rank_count_with_default_flags(self):
        resnet = "--model resnet18 --data synthetic --image-size 16 --num-classes 4"
        resnet += f" --val-data {self.folder}/few --sync-bn"
        write_dataset(self.folder / "few", 4, shape=(3, 16, 16))
        start = floats_of(self.run_of(1, f"{resnet} --steps 0"))
        for flags, rank_counts in (("", (3, 4)), ("--accumulate 3", (4,))):
            alone = floats_of(self.run_of(1, f"{resnet} --steps 1 {flags}"))
            for ranks in rank_counts:
                together = floats_of(self.run_of(ranks, f"{resnet} --steps 1 {flags}"))
                self.assertLess(max(map(abs, map(operator.sub, together, alone))), 1e-5)
                self.assertLess(math.dist(together, alone), 1e-4 * math.dist(start, alone))
        self.assertIn("micro-batch 22 x 3", self.output)

    def test_without_that_all_ranks_validate_with_the_statistics_that_are_saved(self):
        trained = self.run_of(3, f"{self.resnet} --steps 2")
        model = trained.path / "model.safetensors"
        again = self.run_of(1, f"{self.resnet} --steps 0 --init-from {model}")
        ratio = again.summary()["val_loss"] / trained.summary()["val_loss"]
        self.assertAlmostEqual(ratio, 1, places=4)
        self.assertNotEqual(set(array.array("f", tensors_of(model)["bn1.running_mean"])), {0})


class Dialogues(Scenario):
    PAIRS = [
        ("Hello!", "Hi there."),
        ("Where\u2019s the CAF\u00c9?", "It's <i>next</i> door, on the left of the station"),
        ("Thanks", "Welcome"),
    ]

    def pairs(self, contents, name="pairs.tsv"):
        (self.folder / name).write_bytes(contents)
        return f"--model seq2seq --hidden-size 24 --data {self.folder / name}"

    def text(self, repeats=1):
        return "".join(f"{question}\t{answer}\n" for question, answer in self.PAIRS) * repeats

    def chat(self, model, questions, *flags, status=0):
        done = subprocess.run(
            [os.environ["ROUNDEL_TEST_TOOL"], "chat", model, *flags],
            input=questions,
            capture_output=True,
            text=True,
            timeout=120,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout + done.stderr

    def test_each_token_counts_the_same_whichever_rank_holds_it(self):
        flags = self.pairs(b"a\tb\na\t" + b"c " * 8)
        flags += f" {PLAIN} --vocab-size 1000 --lr 1 --clip-norm 1e9 --steps"
        start = self.run_of(1, f"{flags} 0")
        alone, apart = self.run_of(1, f"{flags} 1"), self.run_of(2, f"{flags} 1")
        moved = math.dist(floats_of(start), floats_of(alone))
        self.assertLess(math.dist(floats_of(alone), floats_of(apart)), 1e-5 * moved)
        # A bias moves by its token's share of the 11 targets, less about 1/1000: c is 4, b is 6.
        old, new = (
            array.array("f", tensors_of(run.path / "model.safetensors")["output.bias"])
            for run in (start, apart)
        )
        change = [after - before for after, before in zip(new, old, strict=True)]
        self.assertAlmostEqual(change[4] - change[6], (8 - 1) / 11, delta=0.01)

    def test_it_learns_resumes_and_talks(self):
        flags = f"{self.pairs(self.text(20).encode())} --global-batch 8 --lr 0.02 --epochs 12"
        whole = self.undisturbed(2, flags)
        self.train(2, f"{flags} --steps 21")
        self.train(2, "--resume --epochs 12")
        self.assert_same_run(self.out, whole)
        summary = whole.summary()
        self.assertLess(summary["val_perplexity"], 0.2 * summary["val_unigram_perplexity"])
        expected = "hi there.\n\nit's next door, on the left of the station\n"
        for model in (self.out.path, self.out.path / "checkpoints/best.safetensors"):
            self.assertEqual(self.chat(model, "HELLO!\n\nwhere's the caf\u00e9 ?"), expected)
        drawn = [
            self.chat(whole.path, "hello\n" * 5, "--temperature=9", f"--seed={n}") for n in "112"
        ]
        self.assertEqual((drawn[0] == drawn[1], drawn[0] == drawn[2]), (True, False))

        # Other data is read with the vocabulary and the sizes that the weights were trained with.
        other = self.pairs(b"thanks\twelcome\n", "other").replace("--hidden-size 24", "")
        other += f" --val-data {self.folder}/other --init-from {whole.path}/model.safetensors"
        self.assertLess(self.run_of(1, f"{other} --steps 0").summary()["val_perplexity"], 1.5)

    def test_text_is_read_as_people_save_it(self):
        text = self.text()
        quoted = "".join(f'"{question}"\t"{answer}"\t\n' for question, answer in self.PAIRS)
        lines = [
            f"L{n} +++$+++ u +++$+++ m +++$+++ A +++$+++ {said}"
            for n, said in enumerate(sum(self.PAIRS, ()))
        ]
        (self.folder / "movie_lines.txt").write_bytes("\r\n".join(reversed(lines)).encode("cp1252"))
        lists = "".join(f"u +++$+++ u +++$+++ m +++$+++ ['L{n}', 'L{n + 1}']\n" for n in (0, 2, 4))
        expected = self.run_of(1, f"{self.pairs(text.encode())} --steps 1").model()
        for name, contents in {
            "bom": text.encode("utf-8-sig"),
            "windows": text.replace("\n", "\r\n\r\n").encode("cp1252"),
            "excel": f"Question\tAnswer\n{quoted}".encode("utf-16"),
            "turned": "".join(
                f"{a}\t{q}\n" for q, a in [("prompt", "reply"), *self.PAIRS]
            ).encode(),
            "movie_conversations.txt": lists.encode(),
        }.items():
            found = self.run_of(1, f"{self.pairs(contents, name)} --steps 1")
            self.assertTrue(found.model() == expected, name)

    def test_a_few_corrupt_lines_are_named_and_many_are_an_error(self):
        broken = self.text(40) + "no tab here\n"
        self.run_of(2, f"{self.pairs(broken.encode())} --steps 1")
        self.assertEqual(self.output.count("line 121 is not a question, a tab and an answer"), 1)
        self.assert_refused(
            2, self.pairs((broken + "one;more\n").encode()), "2 of 122 lines", "line 121"
        )
        self.assert_refused(1, self.pairs(b"\x89PNG\0\0"), "is not text")
        self.assert_refused(1, self.pairs(b""), "holds no question")
        self.assert_refused(1, "--model seq2seq", "--data: is needed")
        self.assert_refused(1, "--hidden-size 8", "does not apply to --model cnn")

    def test_limits_on_words_tokens_and_conversations(self):
        flags = "--vocab-size 9 --max-tokens 2 --max-conversations 2 --steps 1"
        results = self.run_of(1, f"{self.pairs(self.text(3).encode())} {flags}")
        self.assertEqual(results.summary()["train_samples"], 2)
        self.assertEqual(len(tensors_of(results.path / "model.safetensors")["output.bias"]), 9 * 4)
        self.assertLessEqual(len(self.chat(results.path, "hello").split()), 2)

    def test_synthetic_data_leaves_nothing_to_chat_with(self):
        results = self.run_of(1, "--model seq2seq --data synthetic --hidden-size 4 --steps 1")
        self.assertIn("has no vocabulary", self.chat(results.path, "", status=2))


class RealDialogues(Scenario):
    DATA = Path(__file__).resolve().parents[3] / "shared/data/dialogs"

    def test_held_out_perplexity_ends_well_below_a_unigram_models(self):
        flags = "--hidden-size 64 --vocab-size 2000 --epochs 1 --global-batch 64 --lr 0.01"
        summary = self.run_of(2, f"--model seq2seq --data {self.DATA} {flags}").summary()
        print(json.dumps(summary))
        self.assertLess(summary["val_perplexity"], 0.7 * summary["val_unigram_perplexity"])


if __name__ == "__main__":
    if sys.argv[1:] == ["RealDialogues"] and not RealDialogues.DATA.exists():
        print(f"skipped: there is no {RealDialogues.DATA}")
        sys.exit(77)
    unittest.main()
