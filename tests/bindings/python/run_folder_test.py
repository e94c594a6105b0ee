"""The run folder and the timeline of unchanged PyTorch scripts, with planted causes."""

import json
import os
import unittest

from jobs import JobTest, mpirun, run

# PyTorch takes seconds to import, so one job plays several scripts. start() forgets the last one.
SCRIPTS = """
    import os, sys, time, torch, roundel.torch
    import torch.distributed as dist
    from roundel.torch import _diagnosis

    torch.optim.SGD([torch.zeros(1)])  # The first optimizer imports for seconds.
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])

    class Slow(torch.nn.Linear):
        def forward(self, inputs):
            time.sleep(self.seconds)
            return super().forward(inputs)

    def train(wrap, loading=0, computing=0, steps=16, each_step=lambda step, loss: None):
        model = Slow(8, 8)
        model.seconds = computing
        model, optimizer = wrap(model)
        for step in range(steps):
            time.sleep(loading)
            inputs = torch.nn.Identity()(torch.ones(4, 8))  # Like a loader's transform.
            optimizer.zero_grad()
            loss = model(inputs).square().mean()
            loss.backward()
            optimizer.step()
            each_step(step, loss)
        return model

    def sgd(model):
        return torch.optim.SGD(model.parameters(), lr=0.125)

    def ddp(model):
        return torch.nn.parallel.DistributedDataParallel(model), sgd(model)

    def start(folder, init=lambda: roundel.torch.init_process_group(device="cpu")):
        _diagnosis._recording = None
        os.environ["ROUNDEL_RUN_FOLDER"] = folder if rank == 0 else "ignored"
        init()
"""

WHOLE_RUNS = """
    start("loader")
    def log(step, loss):
        roundel.torch.log(loss=torch.tensor(float(step)), global_batch=8)
    train(ddp, loading=0.05, each_step=log)
    dist.destroy_process_group()

    try:
        start("loader")
    except roundel.SettingError as error:
        print(f"rank {rank} was refused: {error}", flush=True)

    start("failed")
    train(ddp, steps=2)
    try:
        try:
            assert rank == 0
        finally:
            dist.destroy_process_group()
    except AssertionError:
        pass

    import roundel.horovod.torch as hvd
    start("horovod", hvd.init)
    train(lambda model: (model, hvd.DistributedOptimizer(sgd(model))), computing=0.05 * rank)
    hvd.shutdown()

    start("fsdp")
    from torch.distributed.fsdp import fully_shard
    mesh = dist.init_device_mesh("cpu", (2,))
    train(lambda model: (fully_shard(model, mesh=mesh), sgd(model)), computing=0.05 * rank)
    dist.destroy_process_group()

    os.environ["ROUNDEL_TIMELINE"] = "timeline.json"
    start("exit")
    def validate(step, loss):
        if step == 8:
            with torch.no_grad():
                torch.nn.Linear(1, 1)(torch.ones(1))
    train(ddp, computing=0.05 * rank, each_step=validate)
"""

EARLY_EXIT = """
    start("run")
    dist.new_group([0, 1])
    train(ddp, each_step=lambda step, loss: (rank, step) == (1, 12) and sys.exit("no more data"))
"""


class RunFolder(JobTest):
    def play(self, scripts):
        return run(mpirun(2, self.script(SCRIPTS + scripts)), cwd=self.folder)

    def summary(self, name):
        return json.loads((self.folder / name / "summary.json").read_text())

    def lines(self, name):
        text = (self.folder / name / "metrics.jsonl").read_text()
        return [json.loads(line) for line in text.splitlines()[1:]]

    def report(self, name):
        finished = run([os.environ["ROUNDEL_TEST_ROUNDEL"], "report", self.folder / name])
        self.assert_succeeded(finished)
        self.assertNotIn("checkpoint", finished.stdout)
        return finished.stdout

    def test_whole_runs(self):
        finished = self.play(WHOLE_RUNS)
        self.assert_succeeded(finished)
        self.assertFalse((self.folder / "ignored").exists())

        with self.subTest("a slow loader, with what the script has logged"):
            summary = self.summary("loader")
            self.assertEqual(summary["verdict"]["limit"], "loader")
            self.assertEqual((summary["steps"], summary["global_batch"]), (16, 8))
            found = [
                (line["step"], line["train_loss"], line["lr"]) for line in self.lines("loader")
            ]
            self.assertEqual(found, [(10, 4.5, 0.125), (16, 12.5, 0.125)])
            self.assertIn(summary["verdict"]["text"], finished.stdout)
            self.assertRegex(self.report("loader"), r"16 steps at \S+ samples/s")

        with self.subTest("a folder that holds a run"):
            for rank in (0, 1):
                self.assertRegex(finished.stdout, f"rank {rank} was refused: .* of another run")

        with self.subTest("a rank that closes with an exception"):
            self.assertIn("has not finished", self.report("failed"))

        for name in ("horovod", "fsdp", "exit"):
            with self.subTest(f"a slow rank: {name}"):
                summary = self.summary(name)
                verdict = summary["verdict"]
                self.assertEqual((verdict["limit"], verdict["ranks"]), ("slow_rank", [1]), summary)
                self.assertEqual(summary["steps"], 16)
                self.assertGreater(summary["exchanged_bytes_per_step"], 0)
                fast = summary["step_ms_by_rank"][0]
                self.assertGreater(fast["wait"], fast["compute"])
                unknown = {"global_batch", "samples_per_s", "train_loss"}
                self.assertFalse(unknown & {*summary, *self.lines(name)[0]})
                self.assertIn(verdict["text"], self.report(name))

        with self.subTest("the timeline"):
            trace = json.loads((self.folder / "timeline.json").read_text())
            events = trace["traceEvents"] if isinstance(trace, dict) else trace
            for rank in (0, 1):
                names = {event.get("name") for event in events if event.get("pid") == rank}
                self.assertLessEqual({"data", "compute", "exchange", "update", "pause"}, names)

    def test_a_rank_that_exits_early_ends_the_job_without_a_summary(self):
        self.assert_failed(self.play(EARLY_EXIT), "no more data")
        self.assertEqual([line["step"] for line in self.lines("run")][-1:], [10])
        self.assertFalse((self.folder / "run/summary.json").exists())


if __name__ == "__main__":
    unittest.main()
