"""Training on hosts that talk TCP. Run it as root, under `isolated`."""

import array
import json
import re
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from jobs import ENDLESS, SCENARIOS, SMALL_MODEL, TOOL, TRACED, TRAIN, Job, JobTest, is_running

DEAD_AFTER = 2
STEADY_RATE = "--optimizer sgd --lr 0.1 --schedule constant --warmup-epochs 0".split()
ON_FIRST_HOST = ["bash", "-c", 'exec on h1 exec "${@@Q}"', "quote"]
UNDER_RUN = [TOOL, "run", "--restarts", "0", "--"]
SHARED_MEMORY = Path("/run/cluster/shm")


def on_login(command: str) -> list[str]:
    """A command that may use the functions of hosts.sh."""
    return ["bash", "-ec", f'source "$0"; {command}', str(Path(__file__).with_name("hosts.sh"))]


def mpirun_on(hosts: str) -> list[str]:
    """Open MPI's own pauses are left in, as they are part of how long a job takes to end."""
    agent = ["--mca", "plm_rsh_agent", "/run/cluster/bin/on", "--mca", "mpi_yield_when_idle", "1"]
    return ["mpirun", "--bind-to", "none", *agent, "-H", hosts]


def weights_in(folder: Path) -> array.array:
    content = (folder / "model.safetensors").read_bytes()
    return array.array("f", content[8 + int.from_bytes(content[:8], "little") :])


class Hosts(JobTest):
    def setUp(self) -> None:
        super().setUp()
        subprocess.run(on_login("hosts_up 4"), check=True)
        self.addCleanup(subprocess.run, on_login("hosts_down"), check=True)

    def test_two_and_four_hosts_train_the_model_that_one_does(self) -> None:
        def train(hosts: str, steps: int = 30) -> array.array:
            out = self.folder / f"{hosts.count('h')}-{steps}"
            flags = [*SMALL_MODEL, *STEADY_RATE, "--steps", str(steps), "--out", str(out)]
            self.expect(0, *mpirun_on(hosts), TRAIN, *flags)
            summary = json.loads((out / "summary.json").read_text())
            self.assertEqual(summary["nodes"], hosts.count("h"))
            return weights_in(out)

        def distance(left: array.array, right: array.array) -> float:
            return max(abs(a - b) for a, b in zip(left, right, strict=True))

        alone = train("h1:1")
        self.assertGreater(distance(alone, train("h1:1", steps=0)), 1e-2)
        for hosts in ("h1:2,h2:2", "h1:2,h2:1,h3:1,h4:1"):
            difference = distance(train(hosts), alone)
            print(f"{hosts} differs from one host by {difference:.2g}", file=sys.stderr)
            self.assertLess(difference, 1e-5)

    def cut_off(self, host: str, hosts: str, before_mpirun: list[str]) -> Job:
        command = [*before_mpirun, *mpirun_on(hosts), *TRACED]
        if before_mpirun == UNDER_RUN:
            # These hosts share their processes, but on real ones no rank could reach this mpirun.
            command += ["env", "-u", "OMPI_COMM_WORLD_LOCAL_RANK"]
        job = self.start(*command, *ENDLESS, ROUNDEL_DEAD_AFTER=f"{DEAD_AFTER}s")
        job.wait_for_steps()
        ranks = [job.rank(rank) for rank in range(sum(map(int, re.findall(r":(\d)", hosts))))]
        subprocess.run(on_login(f"cut_link {host}"), check=True)
        start = time.monotonic()
        self.assertNotIn(job.finish(), (0, 2, 75), job.output)
        job.wait_until(lambda: not any(map(is_running, ranks)), "the ranks to go")
        print(f"{hosts} ended {time.monotonic() - start:.1f} s after {host}", file=sys.stderr)
        self.assertEqual(list(SHARED_MEMORY.glob("*/roundel*")), [])
        return job

    def test_mpirun_on_the_first_of_two_hosts_returns_when_the_second_is_lost(self) -> None:
        job = self.cut_off("h2", "h1:1,h2:1", ON_FIRST_HOST)
        self.assert_cause(job, r"no answer from rank 1 \(h2\).*Lost host h2:")

    def test_a_lost_host_among_four_is_named_with_its_ranks(self) -> None:
        job = self.cut_off("h3", "h1:1,h2:1,h3:2,h4:1", UNDER_RUN)
        self.assert_cause(job, r"no answer from ranks 2-3 \(h3\).*Lost host h3:")
        self.assertIn("error: ending the job without h3.", job.output)  # What `run` looks for.
        self.assertRegex(job.output, r"last launched.* #\d+")

    def test_the_others_name_the_host_of_rank_0(self) -> None:
        job = self.cut_off("h1", "h1:1,h2:1,h3:1,h4:1", UNDER_RUN)
        self.assert_cause(job, r"no answer from rank 0 \(h1\).*Lost host h1:")

    def test_the_doctor_finds_a_small_dev_shm_and_measures_over_tcp(self) -> None:
        small = SHARED_MEMORY / "h2"
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", small], check=True)
        self.addCleanup(subprocess.run, ["umount", small], check=True)
        job = self.expect(1, *mpirun_on("h1:1,h2:2"), TOOL, "doctor")
        self.assertRegex(job.output, r"/dev/shm has only \d+ MiB on h2 free.*\n  fix: .*shm-size")
        self.assertRegex(job.output, r"(?s)MPI \(.*tcp.*h1 - h2 +\S+ GB/s")

    def test_hosts_that_share_dockers_address_are_named_at_their_first_contact(self) -> None:
        bridge = "link add docker0 type bridge\naddr add 172.17.0.1/16 dev docker0\n"
        bridge += "link set docker0 up\n"
        for host in ("h1", "h2"):
            subprocess.run(["ip", "-n", host, "-batch", "-"], input=bridge, text=True, check=True)
        mpirun = mpirun_on("h1:1,h2:1")
        train = [TRAIN, *SMALL_MODEL, "--steps", "1", "--out", "out"]
        advice = "first contact between the hosts.*btl_tcp_if_include"

        def launch(*program: str, **variables: str) -> Job:
            # Two mpiruns that start at once may race to make one session folder.
            session = tempfile.mkdtemp(dir=self.folder)
            return self.start(*mpirun, *program, TMPDIR=session, **variables)

        trainer, library, doctor = (
            launch(*program, ROUNDEL_DEAD_AFTER="1s")
            for program in (train, [SCENARIOS, "exits"], [TOOL, "doctor"])
        )
        # This program starts MPI itself, so a rank may be merely late, and the job only warns.
        own_mpi = launch(SCENARIOS, "exits", ROUNDEL_TEST_THREADLESS="1", ROUNDEL_STALL_WARNING="1")
        for job in (trainer, library, doctor):
            self.assertEqual(job.finish(), 1, job.output)
            self.assert_cause(job, "error: gave up.*" + advice)
            self.assert_cause(job, "docker0 172.17.0.1")
        self.assertRegex(doctor.output, r"fault: .*first contact.*\n  fix: .*btl_tcp_if_include")
        own_mpi.wait_until(lambda: own_mpi.complaints, "a warning")
        self.assert_cause(own_mpi, "warning: .*" + advice)
        self.assertIsNone(own_mpi.process.poll())
        self.expect(0, *mpirun, "--mca", "btl_tcp_if_include", "eth0", *train)


if __name__ == "__main__":
    unittest.main()
