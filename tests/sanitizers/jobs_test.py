"""Whole short jobs of a sanitized `train`: loaders, the checkpoint writer, a stop and a resume.

A sanitizer's report changes the exit status, and is looked for in the output as well.
"""

import os
import signal
import struct
import subprocess
import sys
import unittest
from pathlib import Path

sys.path[:0] = [
    str(Path(__file__).parents[1] / folder) for folder in ("train/checkpoint", "models")
]
from jobs import JobTest, stopped_step  # noqa: E402
from pictures import write_png  # noqa: E402


def grey_jpeg(side):
    """Each Huffman table has one code, for "nothing", so a scan of zero bits is a grey image."""

    def segment(marker, body):
        return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body

    one_code = bytes([1, *[0] * 15, 0])
    components = (1, 0x11, 0, 2, 0x11, 0, 3, 0x11, 0)
    return b"".join(
        [
            b"\xff\xd8",
            segment(0xDB, bytes([0, *[1] * 64])),
            segment(0xC0, struct.pack(">BHHB", 8, side, side, 3) + bytes(components)),
            segment(0xC4, b"\x00" + one_code + b"\x10" + one_code),
            segment(0xDA, bytes([3, 1, 0, 2, 0, 3, 0, 0, 63, 0])),
            bytes((side // 8) ** 2 * 6 // 8),
            b"\xff\xd9",
        ]
    )


class Jobs(JobTest):
    def finish(self, job, status=0):
        output = super().finish(job, status)
        self.assertNotRegex(output, "Sanitizer|runtime error")
        return output

    def photographs(self):
        """Of 200 files, two are cut short, so that the decoders' error paths run too."""
        images = self.folder / "images"
        (images / "grey").mkdir(parents=True)
        for index in range(100):
            (images / f"grey/{index}.jpg").write_bytes(grey_jpeg(16))
            write_png(images / f"red/{index}.png", 16, 16, (120, 0, 0), index)
        for name, length in (("grey/50.jpg", 120), ("red/50.png", 200)):
            os.truncate(images / name, length)
        return f"--data {images} --val-data {images} --global-batch 20"

    def stop_and_resume(self, flags, number, steps):
        job = self.start(
            2, f"{flags} --epochs 1000 --checkpoint-every 2 --checkpoint-interval 0.3s"
        )
        job.wait_until(lambda: len(self.out.steps()) > 1)
        for rank in (0, 1):
            job.signal(rank, number)
        end = stopped_step(self.finish(job, 75)) + steps
        output = self.train(3, f"--resume --steps {end}")
        self.assertEqual(self.out.summary()["steps"], end)
        return output

    def test_a_classifier_of_images(self):
        output = self.stop_and_resume(self.photographs(), signal.SIGINT, 3)
        self.assertIn("grey/50.jpg", output)
        self.assertEqual(self.out.summary()["val_corrupt_samples"], 2)
        self.train(1, f"--init-from out --data {self.folder}/images --steps 1 --out tuned")

    def test_dialogues_with_a_sharded_optimizer(self):
        pairs = "".join(f"O\u00f9 est le n\u00b0 {n}?\tPr\u00e8s du {n + 1}.\n" for n in range(40))
        (self.folder / "pairs.tsv").write_text(pairs, encoding="utf-8")
        flags = f"--model seq2seq --hidden-size 8 --data {self.folder}/pairs.tsv --global-batch 8"
        self.stop_and_resume(f"{flags} --shard-optimizer", signal.SIGUSR1, 6)

    def test_data_that_goes_away(self):
        flags = f"--model mlp {self.photographs()} --epochs 1000 --checkpoint-every 2"
        job = self.start(2, flags, variables={"ROUNDEL_FILE_RETRY": "0.1"})
        job.wait_until(self.out.steps)
        (self.folder / "images").rename(self.folder / "away")
        self.assertEqual(stopped_step(self.finish(job, 1)), self.out.steps()[-1])


class Leaks(unittest.TestCase):
    def test_one_inside_a_library_is_reported(self):
        program = os.environ["ROUNDEL_TEST_PLANTED_LEAK"]
        done = subprocess.run([program], capture_output=True, text=True, timeout=120)
        self.assertNotEqual(done.returncode, 0)
        self.assertRegex(done.stderr, r"(?s)LeakSanitizer: detected memory leaks.*png")


if __name__ == "__main__":
    unittest.main(verbosity=2)
