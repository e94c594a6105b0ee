"""The library when a call does not return, and what it leaves for MPI_Finalize."""

import os
import re
import unittest

from jobs import MPIRUN, Job, JobTest

HANGS = os.environ["ROUNDEL_TEST_HANGS"]
SOON = {"ROUNDEL_DEAD_AFTER": "3s"}
BY_MPI = SOON | {"ROUNDEL_SHARED_MEMORY": "false"}
HANDLER = {"ROUNDEL_TEST_HANDLER": "1"}


class Hangs(JobTest):
    """The jobs mostly sleep, so those of one test run side by side."""

    def launch(self, name: str, variables: dict[str, str], ranks: int = 2) -> Job:
        self.setUp()
        # Two mpiruns that start at once may race to make one session folder.
        variables = variables | {"TMPDIR": str(self.folder)}
        return self.start(*MPIRUN, "-np", str(ranks), HANGS, name, **variables)

    def assert_ranks_say(self, job: Job, pattern: str, ranks: int = 2) -> None:
        job.finish()
        self.assertEqual(len(re.findall(rf"rank \d: {pattern}", job.output)), ranks, job.output)


class StuckEngine(Hangs):
    def test_blocked_calls_throw_without_a_handler(self) -> None:
        jobs = [self.launch("allreduce", SOON), self.launch("probe", SOON)]
        jobs += [self.launch(name, BY_MPI) for name in ("allreduce", "send", "check", "poll")]
        jobs += [self.launch("gradients", BY_MPI)]
        for job in jobs:
            with self.subTest(job.process.args[-1]):
                self.assert_ranks_say(job, "caught .*(stuck|no answer)")
                self.assert_ranks_say(job, "ended")
                self.assert_cause(job, "stuck for 3 s")

    def test_destructors_return_even_if_the_handler_does(self) -> None:
        jobs = [
            self.launch(name, BY_MPI | handler)
            for name in ("destructors", "close")
            for handler in ({}, HANDLER)
        ]
        for job in jobs:
            self.assert_ranks_say(job, "ended")
            self.assert_cause(job, "its engine has been stuck")
            self.assertNotIn("finalises", job.output)

    def test_a_call_that_returns_after_all_does_not_touch_the_tensor(self) -> None:
        job = self.launch("returns late", BY_MPI)
        self.assert_ranks_say(job, "caught .*stuck")
        self.assert_ranks_say(job, "the tensor was left alone")

    def test_the_calls_at_either_end_have_a_limit_and_a_name(self) -> None:
        limit = {"ROUNDEL_TIMEOUT": "4s"}
        start, free, finalize = (self.launch(name, limit) for name in ("start", "free", "finalize"))
        self.assert_ranks_say(start, "caught .*at start-up for the ranks to compare")
        self.assert_ranks_say(free, "ended")
        self.assert_cause(free, "ROUNDEL_TIMEOUT.*for MPI to free")
        self.assert_ranks_say(finalize, "ended")
        self.assert_cause(finalize, "ROUNDEL_TIMEOUT.*at exit in MPI_Finalize")


class BlockedOutput(Hangs):
    def test_a_blocked_standard_error_holds_nothing_up(self) -> None:
        watchdog = self.launch("blocked watchdog", BY_MPI | HANDLER)
        deadline = self.launch("blocked deadline", HANDLER | {"ROUNDEL_TIMEOUT": "4s"})
        log = self.launch("blocked log", {})
        self.assert_ranks_say(watchdog, "told .*stuck")
        self.assert_ranks_say(watchdog, "ended")
        self.assert_ranks_say(deadline, "told .*for nothing")
        self.assertEqual((deadline.finish(), log.finish()), (0, 0), deadline.output + log.output)

    def test_a_frozen_timeline_costs_only_the_timeline(self) -> None:
        job = self.launch("frozen timeline", SOON | {"ROUNDEL_TIMELINE": "tra\x1bce"})
        self.assertEqual(job.finish(), 0, job.output)
        self.assertEqual(len(job.complaints), 1, job.output)
        self.assert_cause(job, r"warning: waited 3 s for the timeline tra\\x1Bce")


class Finalizing(Hangs):
    def test_a_handled_abort_of_a_part_leaves_the_status_0(self) -> None:
        jobs = [
            (self.launch(name, layout, ranks=3), members)
            for name, members, layout in (
                ("aborts a subset", 2, {}),
                ("aborts a subset", 2, {"ROUNDEL_SHARED_MEMORY": "false"}),
                ("aborts a subset last", 3, {}),
                ("aborts a second context", 3, {}),
            )
        ]
        for job, members in jobs:
            self.assertEqual(job.finish(), 0, job.output)
            self.assert_ranks_say(job, "caught .*aborted: no more", members)
            self.assert_ranks_say(job, "finalises", 3)

    def test_a_liveness_probe_that_is_on_its_way_at_the_close_is_received(self) -> None:
        job = self.launch(
            "late to close", {"ROUNDEL_HEARTBEATS": "false", "ROUNDEL_STALL_WARNING": "3s"}
        )
        self.assertEqual(job.finish(), 0, job.output)
        counts = re.findall(r"having sent (\d+) and received (\d+)", job.output)
        sent, received = (sum(map(int, column)) for column in zip(*counts, strict=True))
        self.assertGreater(sent, 0)
        self.assertEqual(received, sent)


class HorovodsStallCheck(Hangs):
    def test_it_ends_a_late_operation_and_nothing_else(self) -> None:
        check = {
            "HOROVOD_STALL_CHECK_TIME_SECONDS": "1",
            "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": "1",
        }
        late = self.launch("late", check)
        starts_late = self.launch("starts late", check)
        disabled = self.launch("late", check | {"HOROVOD_STALL_CHECK_DISABLE": "1"})
        self.assert_ranks_say(late, r"caught .*\(HOROVOD_STALL_SHUTDOWN_TIME_SECONDS\)")
        for job in (starts_late, disabled):
            self.assertEqual(job.finish(), 0, job.output)
            self.assertNotIn("caught", job.output)
        self.assertEqual(disabled.complaints, [])


if __name__ == "__main__":
    unittest.main()
