"""How a PyTorch job on Roundel starts and fails."""

import sys
import unittest

from jobs import JobTest, run

DDP = """
            import os, signal, torch, roundel.torch
            roundel.torch.init_process_group(device="cpu")
            rank = torch.distributed.get_rank()
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
            for step in range(5):
                loss = model(torch.ones(2, 4)).sum()
                if (rank, step) == (1, 3):
                    {}
                loss.backward()
            torch.distributed.destroy_process_group()
"""


class Jobs(JobTest):
    def test_a_frozen_rank_is_named_by_the_backward_pass(self):
        script = DDP.format("os.kill(os.getpid(), signal.SIGSTOP)")
        finished = self.job(2, script, ROUNDEL_DEAD_AFTER="4s")
        self.assert_failed(finished, r"(?s)loss.backward\(\).*CommunicationError: [^\n]*rank 1")

    def test_an_exception_shows_its_traceback(self):
        finished = self.job(2, DDP.format("1 / 0"))
        self.assert_failed(finished, r"\[rank1\]: ZeroDivisionError")

    def test_under_torchrun_it_says_what_to_run(self):
        variables = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "4", "RANK": "0"}
        finished = run([sys.executable, self.script(DDP.format("pass")), "a b"], variables)
        self.assert_failed(
            finished, r"torchrun starts no MPI job.*mpirun -np 4 python \S+job.py 'a b'"
        )

    def test_under_torchs_spawn_it_does_not_train_alone(self):
        script = """
            import torch, roundel.torch
            def main(rank):
                roundel.torch.init_process_group(device="cpu")
            torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
        """
        self.assert_failed(run([sys.executable, self.script(script)]), "spawn starts no MPI job")


if __name__ == "__main__":
    unittest.main()
