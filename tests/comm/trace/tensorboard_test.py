"""Has TensorBoard read the events of a run that is resumed. Exits with 77 without TensorBoard."""

import json
import shutil
import sys
import unittest

from planted import PlantedTest

try:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

TAGS = {
    "train/loss": ("steps", "train_loss", [50, 100, 150, 200, 250, 300, 350]),
    "train/lr": ("steps", "lr", [50, 100, 150, 200, 250, 300, 350]),
    "train/samples_per_s": ("steps", "samples_per_s", [50, 100, 150, 200, 250, 300, 350]),
    "epoch/loss": ("epoch", "train_loss", [300, 350]),
    "val/loss": ("epoch", "val_loss", [300, 350]),
    "val/accuracy": ("epoch", "val_accuracy", [300, 350]),
}


class Events(PlantedTest):
    def test_they_match_the_metrics_after_a_resume_from_an_earlier_step(self) -> None:
        out = self.folder / "out"
        self.train(2, "--steps 100")
        shutil.copytree(out / "checkpoints", self.folder / "early")
        self.train(2, "--resume --steps 200")
        self.assertEqual(EventAccumulator(str(out)).Reload().Scalars("train/loss")[-1].step, 200)

        # As if that job had died before it could save.
        shutil.rmtree(out / "checkpoints")
        (self.folder / "early").rename(out / "checkpoints")
        self.train(2, "--resume --steps 350")
        self.assertEqual(self.read()["resumed_from"], 100)
        self.assertEqual(len(list(out.glob("events.out.tfevents.*"))), 1)

        lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
        reader = EventAccumulator(str(out), purge_orphaned_data=False).Reload()
        for tag, (kind, key, steps) in TAGS.items():
            events = reader.Scalars(tag)
            self.assertEqual([event.step for event in events], steps, tag)
            values = [line[key] for line in lines if line["kind"] == kind]
            for event, value in zip(events, values, strict=True):
                self.assertAlmostEqual(event.value, value, delta=1e-6 * value)


if __name__ == "__main__":
    unittest.main()
