"""`roundel report` on whole, unfinished, old, huge and broken runs."""

import re
import unittest
from html.parser import HTMLParser

from folders import SPLIT, InFolder, metrics, new_summary, old_summary


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.text, self.tags, self.attributes = path.read_text(), "", [], []
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.append(dict(attributes))

    def handle_data(self, data):
        if self.tags and self.tags[-1] != "style":
            self.text += data

    def paths(self, classes):
        return [found["d"] for found in self.attributes if found.get("class") == classes]


class Report(InFolder):
    def page(self, *folders):
        self.said = self.roundel("report", *folders, "--out", "page.html").stdout
        page = Page(self.folder / "page.html")
        self.assertIsNone(re.search(r"(?<![a-z])(nan|inf)(?![a-z])", page.source))
        return page

    def test_a_finished_run_needs_no_other_file(self):
        verdict = {"limit": "loader", "text": "Steps wait for data."}
        self.make_run("a", new_summary(verdict=verdict))
        page = self.page("a")
        for words in ("Limited by the loader", "Steps wait", "87.5", "rank 1", "compute 90.00 ms"):
            self.assertIn(words, page.text)
        self.assertIn("Steps wait for data.", self.said)
        # Losses of 1, 1/2, 1/3 and 1/4 on an axis from 0 to 1.
        loss = "M25.00 0.00L50.00 50.00L75.00 66.67L100.00 75.00"
        self.assertEqual(page.paths("curve first")[0], loss)
        self.assertIsNone(re.search(r"src=|href=|url\(|@import|<script", page.source))
        self.roundel("report", "a")
        self.assertEqual((self.folder / "a/report.html").read_text(), page.source)

    def test_a_python_script_need_not_know_its_batch_or_loss(self):
        summary = new_summary(script="job.py")
        for name in ("model", "global_batch", "samples_per_s", "val_accuracy", "step_ms"):
            del summary[name]
        lines = '{"kind": "script", "script": "job.py"}\n{"kind": "steps", "step": 10}\n'
        self.make_run("a", summary, lines)
        self.make_run("unfinished", None, lines)
        for folder, steps in (("a", 200), ("unfinished", 10)):
            page = self.page(folder)
            self.assertIn("job.py", page.text)
            self.assertIn(f"{folder}: {steps} steps\n", self.said)
            self.assertNotRegex(page.text, "global batch|checkpoint|unknown kind|samples/s")
        self.page("a", "unfinished")
        self.assertIn("Python script", self.roundel("scale", "--from", "a", status=2).stderr)

    def test_the_verdict_is_of_speed_and_a_run_that_has_not_learnt_says_so_first(self):
        self.make_run("a", new_summary(learning_warning="Accuracy is <b>at chance\x1b."))
        page = self.page("a")
        self.assertNotIn("healthy", page.source)
        for text in (page.text, self.said):
            self.assertRegex(text, r"(?s)is <b>at chance\\x1B\..*Speed: .*All is well")
        for name, fields in (("null", {"learning_warning": None}), ("released", {})):
            self.make_run(name, new_summary(**fields))
            self.assertNotRegex(self.page(name).text + self.said, "learnt|Warning")

    def test_two_runs_name_the_phase_and_the_settings(self):
        self.make_run("a", new_summary(threads=1))
        slower = new_summary(
            split=SPLIT | {"exchange": 25, "data": 3}, threads=4, samples_per_s=160
        )
        self.make_run("b", slower)
        for text in (self.page("a", "b").text, self.said):
            self.assertIn("from 200 to 160 samples/s (-20.0%)", text)
            self.assertIn("changed most is exchange: +25 ms a step, from 0 to 25 ms", text)
            self.assertRegex(text, r"data\s*1.00\s*3.00\s*\+2.00")
            self.assertRegex(text, r"threads\s*1\s*4")
        self.assertNotIn("model", self.said)
        self.assertIn("No phase changed", self.page("a", "a").text)

    def test_an_old_run_is_compared_by_medians(self):
        self.make_run("old", old_summary())
        self.make_run("new", new_summary(split=SPLIT | {"data": 50}, step_ms=SPLIT | {"wait": 5}))
        self.assertIn("wrote no verdict", self.page("old").text)
        self.assertIn("changed most is wait: +5 ms", self.page("old", "new").text)

    def test_an_unfinished_run_with_a_torn_line(self):
        self.make_run("a", None, metrics() + '{"kind":"steps","st')
        self.make_run("empty", None, "")
        self.make_run("later", None, metrics(kind="Steps"))
        self.assertIn('unknown kind, such as "Steps"', self.page("later").text)
        self.make_run("done", new_summary())
        self.assertIn("Line 5 of metrics.jsonl is torn", self.page("a").text)
        self.assertIn("200 steps at 200 samples/s", self.said)
        self.assertIn("has not finished", self.page("empty").text)
        self.assertIn("only when both", self.page("done", "a").text)
        self.assertNotIn("Settings that differ", self.said)

    def test_null_losses_break_the_curve_and_a_resumption_is_marked(self):
        lines = metrics().replace('"train_loss": 0.5', '"train_loss": null')
        self.make_run("a", new_summary(resumed_from=100), lines)
        page = self.page("a")
        self.assertEqual(page.paths("curve first")[0], "M25.00 0.00M75.00 66.67L100.00 75.00")
        self.assertIn("M50.00 0V100", page.paths("curve resumed"))
        self.make_run("b", new_summary(), metrics(train_loss=None))
        self.assertNotIn("Loss", self.page("b").text)

    def test_a_huge_run_makes_a_small_page_that_shows_the_slow_rank(self):
        summary = new_summary(1024, SPLIT | {"wait": 40}, nodes=128)
        summary["step_ms_by_rank"][777] |= {"compute": 130, "wait": 0}
        self.make_run("a", summary, metrics(30_000))
        page = self.page("a")
        self.assertIn("rank 777 n777", page.text)
        self.assertLess(len(page.source), 200_000)

    def test_names_stay_text(self):
        name = "<img src=x>&amp;\"'{}é"
        summary = new_summary(
            model=name, nodes=2, verdict={"limit": name, "text": name + "\x1b[2J"}
        )
        summary["step_ms_by_rank"][0]["host"] = name
        self.make_run(name, summary)
        self.make_run("b", new_summary())
        page = self.page(name, "b")
        self.assertNotIn("img", page.tags)
        self.assertIn(f"rank 0 {name}", page.text)
        self.assertNotIn("\x1b", self.said + page.source)

    def test_bad_input_is_named_and_overwrites_nothing(self):
        (self.folder / "page.html").write_text("earlier")
        cases = [
            ('{"steps": ', None, "summary.json: is not JSON"),
            ("[]", None, "summary.json: expected an object"),
            (new_summary(samples_per_s="fast"), None, '"samples_per_s" must be a number'),
            (new_summary(split={"data": 1}), None, 'step_ms_by_rank[0]: "compute" is missing'),
            (None, "oops\n" + metrics(), "metrics.jsonl, line 1: is not JSON"),
            (None, metrics(step=None), 'line 1: "step" is missing'),
        ]
        for number, (summary, lines, cause) in enumerate(cases):
            run = self.make_run(str(number), summary, lines)
            self.assertIn(cause, self.roundel("report", run, "--out", "page.html", status=2).stderr)
        self.assertIn("nowhere: No such file", self.roundel("report", "nowhere", status=2).stderr)
        self.assertIn("holds neither", self.roundel("report", ".", status=2).stderr)
        self.assertEqual((self.folder / "page.html").read_text(), "earlier")

        run = self.make_run("good", new_summary())
        for out in ("good/metrics.jsonl", "good", "nowhere/page.html"):
            self.assertIn(out + ":", self.roundel("report", run, "--out", out, status=2).stderr)
        self.assertEqual((run / "metrics.jsonl").read_text(), metrics())


if __name__ == "__main__":
    unittest.main()
