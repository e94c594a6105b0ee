"""Jobs on one machine whose ranks die, freeze or never start, or that are launched wrongly."""

import json
import os
import re
import signal
import socket
import time
import unittest
from pathlib import Path

from jobs import (
    ENDLESS,
    MPIRUN,
    SCENARIOS,
    SMALL_MODEL,
    TOOL,
    TRACED,
    TRAIN,
    Job,
    JobTest,
    is_running,
)

HOST = re.escape(socket.gethostname())
ONE_STEP = [TRAIN, *SMALL_MODEL, "--steps", "1", "--out", "out"]


def stuck_in(call: str, trigger: str) -> list[str]:
    return [
        "env",
        f"LD_PRELOAD={os.environ['ROUNDEL_TEST_STUCK_MPI']}",
        f"ROUNDEL_TEST_STUCK_IN={call}",
        f"ROUNDEL_TEST_STUCK_WHEN={trigger}",
    ]


class LostRank(JobTest):
    def lose(self, rank: int, how: signal.Signals) -> Job:
        job = self.start(*MPIRUN, "-np", "3", *TRACED, *ENDLESS, ROUNDEL_DEAD_AFTER="2s")
        job.wait_for_steps()
        processes = [job.rank(each) for each in range(3)]
        maps = "".join(Path(f"/proc/{each}/maps").read_text() for each in processes)
        shared = set(re.findall(r"/dev/shm/\S+", maps))
        self.assertTrue(any("roundel" in name for name in shared), shared)

        os.kill(processes[rank], how)
        self.assertNotIn(job.finish(), (0, 2, 75), job.output)
        job.wait_until(lambda: not any(map(is_running, processes)), "the ranks to go")
        self.assertEqual([name for name in shared if Path(name).exists()], [])
        return job

    def test_a_frozen_rank_is_named_first_and_the_others_say_what_they_did(self) -> None:
        for rank, others in ((0, "1-2|rank [12]"), (2, "0-1|rank [01]")):
            with self.subTest(rank=rank):
                self.setUp()
                job = self.lose(rank, signal.SIGSTOP)
                self.assert_cause(job, rf"no answer from rank {rank} \({HOST}\).*DEAD_AFTER")
                self.assertRegex(job.output, rf"error:   (ranks {others}).*: last launched.* #\d+")

    def test_a_killed_rank_is_named(self) -> None:
        for rank in (0, 1):
            with self.subTest(rank=rank):
                self.setUp()
                job = self.lose(rank, signal.SIGKILL)
                node = re.escape(socket.gethostname().partition(".")[0])
                self.assertRegex(job.output, rf"rank {rank} with PID \d+ on node {node}.*signal 9")


class SlowIsNotDead(JobTest):
    def test_rank_0_may_compute_for_three_times_the_limit(self) -> None:
        job = self.expect(0, *MPIRUN, "-np", "3", SCENARIOS, "evaluates", ROUNDEL_DEAD_AFTER="1s")
        self.assertEqual((job.output.count(": done"), job.complaints), (3, []))

    def test_a_rank_that_is_slow_to_start_is_not_taken_for_unreachable(self) -> None:
        slow = ["sh", "-c", '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || sleep 6; exec "$@"', "slow"]
        job = self.expect(
            0, *MPIRUN, "-np", "2", *slow, SCENARIOS, "exits", ROUNDEL_DEAD_AFTER="2s"
        )
        self.assertEqual(job.complaints, [])

    def test_training_goes_on_after_the_whole_job_was_suspended(self) -> None:
        job = self.start(*MPIRUN, "-np", "3", *TRACED, *ENDLESS, ROUNDEL_DEAD_AFTER="1s")
        job.wait_for_steps()
        processes = [job.process.pid, *map(job.rank, range(3))]
        for process in processes:
            os.kill(process, signal.SIGSTOP)
        time.sleep(3)
        for process in processes:
            os.kill(process, signal.SIGCONT)
        job.wait_for_steps()
        job.process.send_signal(signal.SIGUSR1)
        self.assertEqual(job.finish(), 75, job.output)
        self.assertNotIn("error", job.output)


class Handlers(JobTest):
    def test_handlers_do_not_run_on_the_stack_of_a_matrix_kernel(self) -> None:
        handler = ["env", f"LD_PRELOAD={os.environ['ROUNDEL_TEST_SIGNAL_HANDLER']}"]
        # The kernels for AVX2 move their stack to the heap already for this small model.
        job = self.start(
            *MPIRUN, "-np", "1", *TRACED, *handler, *ENDLESS, ONEDNN_MAX_CPU_ISA="AVX2"
        )
        job.wait_for_steps()
        rank = job.rank(0)

        def handled_enough() -> bool:
            self.assertTrue(is_running(rank), job.output)
            os.kill(rank, signal.SIGUSR2)
            return job.output.count("~") >= 150

        job.wait_until(handled_enough, "the handler to run")
        os.kill(rank, signal.SIGUSR1)
        self.assertEqual(job.finish(), 75, job.output)


class StuckInMpi(JobTest):
    def test_train_ends_when_every_rank_is_stuck(self) -> None:
        command = [*MPIRUN, "-np", "2", *stuck_in("MPI_Testall", "now"), *ENDLESS]
        job = self.start(*command, ROUNDEL_DEAD_AFTER="2s", ROUNDEL_SHARED_MEMORY="false")
        job.wait_for_steps()
        (self.folder / "now").touch()
        self.assertEqual(job.finish(), 1, job.output)
        self.assert_cause(job, rf"rank \d \({HOST}\) reports: its engine has been stuck.* MPI")
        self.assertRegex(job.output, r"last launched.* #\d+")

    def test_a_call_that_blocks_at_start_up_is_named_by_its_phase(self) -> None:
        command = [*MPIRUN, "-np", "2", *stuck_in("MPI_Comm_split_type", "."), *ONE_STEP]
        job = self.expect(1, *command, ROUNDEL_TIMEOUT="3s")
        self.assert_cause(job, "ROUNDEL_TIMEOUT.* at start-up for the ranks to compare")

    def test_finalising_has_a_deadline(self) -> None:
        command = [*MPIRUN, "-np", "1", *stuck_in("MPI_Finalize", "."), *ONE_STEP]
        self.assert_cause(self.expect(1, *command, ROUNDEL_TIMEOUT="3s"), "in MPI_Finalize")


class Launch(JobTest):
    def test_a_rank_that_never_reaches_mpi_init_ends_start_up(self) -> None:
        command = [*MPIRUN, "-np", "2", *ONE_STEP, ":", "-np", "1", "sleep", "1000"]
        job = self.expect(1, *command, ROUNDEL_TIMEOUT="1s")
        self.assert_cause(job, "ROUNDEL_TIMEOUT.* at start-up in MPI_Init")

    def test_the_doctor_shows_a_hostile_host_name_as_text(self) -> None:
        for flags in ([], ["--json"]):
            job = self.start(TOOL, "doctor", *flags, ROUNDEL_HOST_NAME="a\x1b[2J\x9b\nfault: b")
            job.finish()
            self.assertRegex(job.output, r"a\\(x1B|u001b)\[2J")
            self.assertNotRegex(job.output, "[\x1b\x9b]|\nfault: b")

    def test_srun_without_pmix_is_refused_with_one_message(self) -> None:
        step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
        for program in (ONE_STEP, [TOOL, "doctor"]):
            tasks = [self.start(*program, SLURM_PROCID=str(task), **step) for task in range(4)]
            self.assertEqual([task.finish() for task in tasks], [2] * 4)
            self.assertEqual([task.output.count("\n") for task in tasks], [1, 0, 0, 0])
            self.assertRegex(tasks[0].output, "srun started 4 tasks.*--mpi=pmix")
        self.assertFalse((self.folder / "out").exists())

    def test_a_world_of_one_is_refused_even_if_srun_offered_pmi(self) -> None:
        job = self.expect(2, *ONE_STEP, SLURM_STEP_NUM_TASKS="4", SLURM_PROCID="0", PMI_RANK="0")
        self.assert_cause(job, "--mpi=pmix")

    def test_a_lone_process_in_a_batch_script_runs(self) -> None:
        self.expect(0, *ONE_STEP, SLURM_JOB_ID="7", SLURM_NTASKS="4", SLURM_PROCID="0")

    def test_mpirun_inside_a_step_runs(self) -> None:
        self.expect(0, *MPIRUN, "-np", "1", "env", "SLURM_STEP_NUM_TASKS=4", *ONE_STEP)

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "no core could lie idle")
    def test_a_bound_rank_follows_its_mask_and_gives_one_hint(self) -> None:
        cores = os.sched_getaffinity(0)
        train = [TRAIN, "--model", "mlp", "--data", "synthetic", "--steps", "1", "--out"]
        one_core = ["taskset", "-c", str(min(cores))]
        for out, launcher, threads, hints in (
            ("bound", [*MPIRUN, "-np", "2", *one_core], 1, 1),
            ("free", [*MPIRUN, "-np", "1"], len(cores), 0),
            ("openmp", [*MPIRUN, "-np", "1", "env", "OMP_PROC_BIND=true"], len(cores), 0),
            ("confined", [*one_core, *MPIRUN, "-np", "1"], 1, 0),
        ):
            job = self.expect(0, *launcher, *train, out)
            summary = json.loads((self.folder / out / "summary.json").read_text())
            self.assertEqual(summary["threads"], threads, out)
            self.assertEqual(job.output.count("--bind-to none"), hints, job.output)


if __name__ == "__main__":
    unittest.main()
