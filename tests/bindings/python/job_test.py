"""How a Python job starts, fails and ends."""

import sys
import unittest

from jobs import SOURCE, JobTest, mpirun, run

START = """
            import os, signal, sys, threading, time
            import numpy as np
            import roundel
            context = roundel.Context()
"""


class Failures(JobTest):
    def test_an_exception_shows_its_traceback_and_ends_the_job(self):
        finished = self.job(
            3,
            f"""{START}
            def load_batch():
                raise KeyError("no such sample")
            if context.rank == 1:
                load_batch()
            context.allreduce(np.ones(1))
            """,
        )
        self.assert_failed(finished, r"in load_batch\n")
        self.assertIn("KeyError: 'no such sample'", finished.stdout)

    def test_even_if_a_thread_keeps_that_rank_alive(self):
        finished = self.job(
            2,
            f"""{START}
            if context.rank == 1:
                threading.Thread(target=time.sleep, args=[1000]).start()
                raise KeyError("no such sample")
            context.allreduce(np.ones(1))
            """,
        )
        self.assert_failed(finished, "CommunicationError: .*rank 1.*no such sample")

    def test_a_frozen_rank_is_named(self):
        finished = self.job(
            3,
            f"""{START}
            context.barrier()
            if context.rank == 2:
                os.kill(os.getpid(), signal.SIGSTOP)
            context.allreduce(np.ones(1), name="loss")
            """,
            ROUNDEL_DEAD_AFTER="4s",
        )
        self.assert_failed(finished, "CommunicationError: .*rank 2")

    def test_a_rank_that_holds_the_gil_is_late_and_not_dead(self):
        finished = self.job(
            2,
            f"""{START}
            import ctypes
            if context.rank == 1:
                ctypes.PyDLL(None).sleep(6)
            context.allreduce(np.ones(1), name="loss")
            """,
            ROUNDEL_DEAD_AFTER="4s",
            ROUNDEL_STALL_WARNING="1s",
        )
        self.assert_succeeded(finished)
        self.assertRegex(finished.stdout, "(?=.*rank 1)(?=.*loss)")

    def test_a_rank_that_leaves_early_is_named(self):
        finished = self.job(
            2,
            f"""{START}
            if context.rank == 0:
                context.allreduce(np.ones(1), name="loss")
            """,
        )
        self.assert_failed(finished, "MismatchError: .*rank 1")


class Endings(JobTest):
    def test_work_may_be_in_flight_at_exit(self):
        finished = self.job(
            2,
            f"""{START}
            time.sleep(context.rank / 2)
            kept = context.allreduce_async(np.ones(10_000_000))
            context.allreduce_async(np.ones(10_000_000))
            """,
        )
        self.assert_succeeded(finished)
        self.assertEqual(finished.stdout, "")

    def test_one_rank_may_close_in_any_order_while_another_exits(self):
        finished = self.job(
            2,
            f"""{START}
            groups = [context.subset([0, 1]) for _ in range(3)]
            if context.rank == 0:
                for group in groups[1], context, groups[0], groups[2]:
                    group.close()
            """,
        )
        self.assert_succeeded(finished)

    def test_children_leave_the_rank_alone(self):
        finished = self.job(
            2,
            f"""{START}
            import subprocess
            if os.fork() == 0:
                sys.exit(0)
            assert os.wait()[1] == 0
            subprocess.run([sys.executable, "-c", "import roundel; roundel.Context()"])
            assert context.allreduce(np.array(1)) == 2
            """,
        )
        self.assert_succeeded(finished)
        self.assertIn("this process is a child of a rank", finished.stdout)


class Starts(JobTest):
    def test_without_mpirun_there_is_one_rank(self):
        finished = run([sys.executable, self.script(f"{START}            print(context.size)")])
        self.assertEqual(finished.stdout, "1\n")

    def test_the_manuals_example(self):
        finished = run(mpirun(2, SOURCE / "docs/examples/average.py"))
        self.assert_succeeded(finished)
        self.assertEqual(finished.stdout.count("[0.5 0.5 0.5]"), 2, finished.stdout)

    def test_a_library_that_does_not_load_says_what_to_install(self):
        finished = run([sys.executable, "-c", "import roundel"], {"ROUNDEL_LIBRARY": "absent.so"})
        self.assert_failed(finished, "ImportError: .*absent.so.*apt install openmpi-bin")


if __name__ == "__main__":
    unittest.main()
