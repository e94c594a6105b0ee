"""The timeline of `train` and of an embedder, read by a strict JSON parser."""

import itertools
import os
import unittest
from typing import Any

from jobs import MPIRUN
from planted import PlantedTest

EMBEDDER = os.environ["ROUNDEL_TEST_EMBEDDER"]
HOSTILE = '</script>"\\\n\x01 é😀 ' + "\ufffd" * 8


class Traced(PlantedTest):
    def events(self, name: str = "trace") -> list[Any]:
        return list(self.read(name)["traceEvents"])

    def spans(self, rank: int, track: str, name: str = "trace") -> list[Any]:
        mine = [event for event in self.events(name) if event["pid"] == rank]
        (number,) = (event["tid"] for event in mine if event.get("args") == {"name": track})
        return [event for event in mine if event["ph"] == "X" and event["tid"] == number]

    def assert_the_ranks_meet(self, ranks: int) -> None:
        """No rank leaves a barrier before every other has reached it."""
        meetings = list(zip(*(self.spans(rank, "program") for rank in range(ranks)), strict=True))
        self.assertEqual(len(meetings), 20)
        # Where clocks differ, they are known only to within half a round trip.
        margin = 50_000 if ranks == 2 else 0
        for spans in meetings:
            first_to_leave = min(span["ts"] + span["dur"] for span in spans)
            self.assertLessEqual(max(span["ts"] for span in spans), first_to_leave + margin)
        self.assertLess(meetings[0][0]["ts"], meetings[-1][0]["ts"])


class Training(Traced):
    def test_it_has_every_rank_phase_layer_and_transfer(self) -> None:
        job = self.train(2, "--steps 8 --timeline out/trace", ROUNDEL_TEST_LAYER_MS="2")
        self.assertEqual(job.complaints, [])
        layers = ["first: linear", "own layer", "second: linear", "head: linear"]
        for rank in range(2):
            tracks = {
                track: self.spans(rank, track, "out/trace")
                for track in ("step", "forward", "backward", "negotiation", "transfers")
            }
            names = {track: [span["name"] for span in spans] for track, spans in tracks.items()}
            self.assertEqual(names["forward"], ["input", *layers, "loss"] * 8)
            self.assertEqual(names["backward"], layers[::-1] * 8)
            for phase in ("data", "compute", "exchange"):
                self.assertEqual(names["step"].count(phase), 8)
            self.assertEqual(names["step"][-1], "update")
            self.assertIn("negotiate", names["negotiation"])
            self.assertIn("fuse", names["transfers"])
            sizes = [span["args"]["bytes"] for span in tracks["transfers"] if "#0." in span["name"]]
            self.assertEqual(sum(sizes), 8 * self.read()["exchanged_bytes_per_step"])
            for spans in tracks.values():
                for first, second in itertools.pairwise(spans):
                    self.assertLessEqual(first["ts"] + first["dur"], second["ts"] + 1e-4, second)
            naps = [span for span in tracks["backward"] if span["name"] == "own layer"]
            self.assertGreaterEqual(min(span["dur"] for span in naps), 1900)

    def test_it_stops_at_its_limit_and_says_so(self) -> None:
        job = self.train(2, "--steps 100", HOROVOD_TIMELINE="trace", ROUNDEL_TIMELINE_LIMIT="32KiB")
        self.assertIn((self.folder / "trace").stat().st_size, range(30 << 10, (32 << 10) + 1))
        cut = [event["pid"] for event in self.events() if event["name"].startswith("cut at")]
        self.assertEqual(sorted(cut), [0, 1])
        self.assertEqual(len(job.complaints), 1, job.output)
        self.assert_cause(job, "trace was cut.*ROUNDEL_TIMELINE_LIMIT")

    def test_a_bad_path_or_limit_is_refused_before_anything_is_written(self) -> None:
        job = self.train(2, "--timeline missing/trace", 2)
        self.assert_cause(job, "cannot write the timeline to missing/trace: No such file")
        job = self.train(1, "--timeline trace", 2, ROUNDEL_TIMELINE_LIMIT="100")
        self.assert_cause(job, "ROUNDEL_TIMELINE_LIMIT is 100 bytes, but .* from 4 KiB")
        self.assertEqual([path.name for path in self.folder.glob("[!l]*")], [])


class Embedded(Traced):
    def test_names_stay_text_and_other_contexts_leave_the_file_alone(self) -> None:
        job = self.expect(0, *MPIRUN, "-np", "3", EMBEDDER, "twice", ROUNDEL_TIMELINE="trace")
        self.assertEqual(len(job.complaints), 1, job.output)
        self.assert_cause(job, "another context is writing the timeline")
        for rank in range(3):
            self.assertEqual([span["name"] for span in self.spans(rank, HOSTILE)], [HOSTILE])
            transfers = [span["args"] for span in self.spans(rank, "transfers")]
            self.assertIn({"bytes": 100, "operations": 1, "tensors": [HOSTILE]}, transfers)
        self.assertNotIn("in the se", (self.folder / "trace").read_text(encoding="utf-8"))
        self.assert_the_ranks_meet(3)

    def test_a_failure_leaves_a_valid_file_with_something_of_every_rank(self) -> None:
        self.expect(3, *MPIRUN, "-np", "2", EMBEDDER, "abort", ROUNDEL_TIMELINE="trace")
        self.assertEqual(self.events()[-1]["name"], "the context failed")
        self.assertGreaterEqual(len(self.spans(0, "program")), 19)
        self.assertNotEqual(self.spans(1, "transfers"), [])


class OtherClock(Traced):
    """Run it as root."""

    def test_a_host_whose_clock_is_an_hour_ahead_and_which_has_no_setting(self) -> None:
        later = "unshare --time --monotonic 3600 --fork env ROUNDEL_HOST_NAME=later".split()
        first = ["-np", "1", "env", "ROUNDEL_TIMELINE=trace", EMBEDDER]
        if self.start(*later, "true").finish() != 0:
            self.skipTest("this kernel has no time namespaces")
        self.expect(0, *MPIRUN, *first, ":", "-np", "1", *later, EMBEDDER)
        self.assertIn({"name": "rank 1 (later)"}, [event.get("args") for event in self.events()])
        self.assert_the_ranks_meet(2)


if __name__ == "__main__":
    unittest.main()
