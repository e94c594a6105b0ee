"""`roundel run` with a list of hosts. LostHosts must run as root, under `isolated`."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import unittest

from hosts_test import mpirun_on, on_login, weights_in
from jobs import ENDLESS, MPIRUN, TOOL, TRAIN, Job, JobTest, is_running

RUN = [TOOL, "run", "--pause", "0"]
LISTED = [*RUN, "--hostfile", "hosts"]
# A rank that does nothing but save when it is asked to.
IDLE = ["sh", "-c", "trap 'exit 75' USR1; echo ready; while sleep 0.05; do :; done", "--resume"]

# Stands in for mpirun. The hosts in the file `down` fail their probes, and a job runs `job`.
MADE_UP_MPIRUN = """#!/bin/sh
hosts=$(printf '%s\\n' "$@" | sed -n '/^-H$/{n;p}')
case $* in *roundel-probe*) ;; *) echo "$hosts" >>launches; . ./job ;; esac
echo >>probes
index=0
for host in $hosts; do
  if grep -qx "${host%:*}" down; then echo "ssh: no route" >&2; exit 255; fi
done
for host in $hosts; do echo "roundel-probe $index name ${host%:*}"; index=$((index + 1)); done
"""


class ElasticTest(JobTest):
    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def wait_for(self, job: Job, text: str, times: int = 1) -> None:
        ended = job.process.poll
        job.wait_until(lambda: job.output.count(text) >= times or ended() is not None, text)
        self.assertGreaterEqual(job.output.count(text), times, job.output)

    def launches(self, job: Job) -> list[str]:
        return re.findall(r"roundel run: launching \d+ ranks? on ([^\s;]+)", job.output)


class Listing(ElasticTest):
    def test_bad_input_gets_one_message(self) -> None:
        self.write("hosts", "localhost\n")
        self.write("bad", "localhost\n--help\n")
        job = ["--", *MPIRUN, *IDLE]
        listed = ["--hostfile", "hosts"]
        script = "--host-discovery-script"
        for words, cause in (
            (["--min-np", "2", *job], "--min-np needs --hostfile"),
            ([*listed, "--min-np", "3", "--max-np", "2", *job], "more than --max-np"),
            ([*listed, "--blacklist-cooldown-range", "9", "3", *job], "shorter time first"),
            ([*listed, "--", "srun", *IDLE], "must run Open MPI's mpirun"),
            ([*listed, "--", *MPIRUN, "-np", "2", *IDLE], "remove -np"),
            ([*listed, *job, ":", "true"], "only one program"),
            ([*listed, "--", "./absent/mpirun", *IDLE], "even on this host: .*absent/mpirun"),
            (["--hostfile", "absent", *job], "--hostfile: absent"),
            (["--hostfile", "bad", *job], '--hostfile: line 2, "--help"'),
            ([script, "echo no cluster >&2; exit 3", *job], "status 3: no cluster"),
            ([script, "sleep 1000", "--start-timeout", "1", *job], "did not end within 1 s"),
            ([script, "yes localhost", *job], "printed over 8 MiB"),
        ):
            output = self.expect(2, *RUN, *words).output
            self.assertRegex(output, f"\\Aroundel: error: .*{cause}.*\n\\Z")

    def test_a_wait_says_why_and_ends_on_request(self) -> None:
        (self.folder / "hosts").write_text("localhost slots=1\r\n", encoding="utf-8-sig")
        command = ["--min-np", "2", "--", *MPIRUN, *IDLE]
        for number, status in ((signal.SIGINT, 130), (signal.SIGUSR1, 75)):
            job = self.start("env", "--default-signal", *LISTED, *command)
            self.wait_for(job, "waiting for hosts, with 1 of the 2 slots")
            job.process.send_signal(number)
            self.assertEqual(job.finish(), status, job.output)
        job = self.expect(1, *LISTED, "--elastic-timeout", "0", *command)
        self.assertIn("gave up after 0 s", job.output)

    def test_the_job_follows_the_list_and_outlasts_a_broken_one(self) -> None:
        self.write("hosts", "localhost:1\n")
        self.write("list hosts", "#!/bin/sh\ncat hosts\n")
        job = self.start(*RUN, "--host-discovery-script", "list hosts", "--", *MPIRUN, *IDLE)
        self.wait_for(job, "ready")
        for hosts, news, times in (
            ("<html>", "The last list stays", 1),
            ("localhost:2", "ready", 3),
            ("", "no host is listed", 1),
            ("localhost", "ready", 4),
        ):
            self.write("hosts", hosts)
            self.wait_for(job, news, times)
        job.process.terminate()
        self.assertEqual(job.finish(), 75, job.output)
        self.assertEqual(self.launches(job), ["localhost:1", "localhost:2", "localhost:1"])
        self.assertNotIn("failed", job.output)


class MadeUpHosts(ElasticTest):
    def prepare(self, hosts: str, job: str, down: str = "") -> None:
        files = {"mpirun": MADE_UP_MPIRUN, "hosts": hosts, "job": job, "down": down, "launches": ""}
        for name, text in files.items():
            self.write(name, text)

    def begin(self, hosts: str, job: str, *flags: str, down: str = "", **variables: str) -> Job:
        self.prepare(hosts, job, down)
        return self.start(*LISTED, *flags, "--", "./mpirun", "program", "--resume", **variables)

    def test_a_trainer_that_only_the_hosts_have_is_resumed(self) -> None:
        self.prepare("a", "case $* in *--resume) exit 0 ;; esac; exit 1")
        self.expect(0, *LISTED, "--", "./mpirun", "-wdir", "/job", "./train", "--out", "out")

    def test_a_probe_that_cannot_be_started_does_not_end_the_job(self) -> None:
        (self.folder / "tmp").mkdir()
        flags = ["--start-timeout", "1", "--host-timeout", "2"]
        job = self.begin("a", "rmdir tmp; sleep 3.5; exit 0", *flags, TMPDIR="tmp")
        self.assertEqual((job.finish(), self.launches(job)), (0, ["a:1"]), job.output)
        self.assertEqual(job.output.count("cannot probe the hosts"), 1, job.output)

    def test_a_refused_login_is_not_tried_again_at_once(self) -> None:
        script = """: >probes; echo a >down; until [ -s probes ]; do sleep 0.05; done
            sleep 1; exit 0"""
        job = self.begin("a", script, "--start-timeout", "1", "--host-timeout", "1000")
        self.assertEqual((job.finish(), self.launches(job)), (0, ["a:1"]), job.output)

    def test_dying_of_the_request_to_save_is_free_only_during_start_up(self) -> None:
        script = """case $hosts in *b*) exit 0 ;; esac
            echo b >>hosts; while sleep 0.05; do :; done"""
        for start_up, status in (("1000", 0), ("1", 128 + signal.SIGUSR1)):
            job = self.begin("a\n", script, "--restarts=0", "--start-timeout", start_up)
            self.assertEqual(job.finish(), status, job.output)
            self.assertIn("the job did not save", job.output)

    def test_nothing_of_a_failed_launch_is_left_for_the_next(self) -> None:
        script = """[ -e pid0 ] && { kill -0 $(cat pid0) && exit 2; exit 0; }
            trap '' TERM; sleep 60 & echo $! >pid0
            echo "Remote daemon: [[1,0],2] on node b" >&2; exit 0"""
        job = self.begin("a\nb", script)
        self.assertEqual((job.finish(), is_running(job.rank(0))), (0, False), job.output)

    def test_without_a_list_status_0_after_a_lost_host_is_a_failure_too(self) -> None:
        self.prepare("", 'echo "Remote daemon: [[1,0],1] on node a" >&2; exit 0')
        job = self.expect(1, *RUN, "--restarts", "1", "--", "./mpirun", "program", "--resume")
        self.assertIn("restart 1 of 1", job.output)
        self.expect(0, *RUN, "--", "sh", "job", "--resume")

    def test_a_checkpoint_counts_without_padding_but_not_while_it_is_in_parts(self) -> None:
        script = """n=$(wc -l <launches); mkdir -p out/checkpoints/step-$n.parts-1
            [ $n != 2 ] || touch out/checkpoints/step-2.safetensors; exit 1"""
        self.prepare("", script)
        job = self.expect(1, *RUN, "--restarts", "1", "--", "./mpirun", "--out", "out", "--resume")
        self.assertEqual(re.findall(r"after saving step (\d+)", job.output), ["2"], job.output)

    def test_a_failure_that_is_no_hosts_does_not_loop(self) -> None:
        lose_host = 'echo "Remote daemon: [[1,0],1] on node a" >&2; exit 0'  # As Open MPI 5 does.
        for script, status, launches in (
            ("exit 2", 2, ["a:1"]),
            ("exit 75", 75, ["a:1"]),
            ("exit 1", 1, ["a:1"] * 2),
            (lose_host, 1, ["a:1"] * 3),
        ):
            job = self.begin("a", script, "--restarts", "1", "--blacklist-cooldown-range", "1", "1")
            self.assertEqual((job.finish(), self.launches(job)), (status, launches), job.output)

    def test_a_new_host_that_lacks_the_data_does_not_end_the_job(self) -> None:
        script = """case $hosts in *b*) exit 2 ;; esac
            [ $(wc -l <launches) = 1 ] || exit 0
            trap 'exit 75' USR1; echo b >>hosts; while sleep 0.05; do :; done"""
        job = self.begin("a\n", script)
        self.assertEqual((job.finish(), self.launches(job)), (0, ["a:1", "a:1,b:1", "a:1"]))

    def test_a_host_that_is_lost_while_mpirun_starts_is_found_by_a_probe(self) -> None:
        script = "case $hosts in *b*) echo b >down; exec sleep 1000 ;; esac; exit 0"
        job = self.begin("a\nb", script, "--start-timeout", "2", "--host-timeout", "2")
        self.assertEqual((job.finish(), self.launches(job)[-1]), (0, "a:1"), job.output)
        self.assertIn("b does not answer (ssh: no route)", job.output)

    def test_a_dead_host_that_leaves_the_list_is_sent_no_request_to_save(self) -> None:
        script = """case $hosts in *b*) ;; *) exit 0 ;; esac
            : >probes; echo b >down; echo a >hosts; until [ -s probes ]; do sleep 0.05; done
            sleep 0.5; echo "Remote daemon: [[1,0],2] on node b" >&2; exit 205"""
        job = self.begin("a\nb", script, "--host-timeout", "1000")
        self.assertEqual((job.finish(), self.launches(job)), (0, ["a:1,b:1", "a:1"]), job.output)
        self.assertNotIn("asking the job to save", job.output)

    def test_many_hosts_are_asked_in_groups(self) -> None:
        hosts = [f"n{number}" for number in range(320)]
        job = self.begin("\n".join(hosts), "exit 0", down="n7\nn300\n")
        self.assertEqual(job.finish(), 0, job.output)
        expected = ",".join(f"{host}:1" for host in hosts if host not in ("n7", "n300"))
        self.assertEqual((self.folder / "launches").read_text(), expected + "\n")
        self.assertLess((self.folder / "probes").read_text().count("\n"), 64)


class Orphans(ElasticTest):
    def test_a_launch_that_wakes_after_the_next_one_leaves_no_trace(self) -> None:
        train = [*ENDLESS, "--checkpoint-every", "1000", "--log-every", "1"]
        orphan = self.start(*train, ROUNDEL_ELASTIC_LAUNCH="5.1.1")
        orphan.wait_for_steps()
        orphan.process.send_signal(signal.SIGSTOP)
        successor = self.start(*train, "--resume", ROUNDEL_ELASTIC_LAUNCH="5.2.1")
        self.wait_for(successor, "recipe")
        successor.process.send_signal(signal.SIGUSR1)
        self.assertEqual(successor.finish(), 75, successor.output)
        metrics = (self.folder / "out/metrics.jsonl").read_text()
        orphan.process.send_signal(signal.SIGCONT)
        self.assertEqual(orphan.finish(), 1, orphan.output)
        self.assertIn("another job has taken it over", orphan.output)
        self.assertTrue((self.folder / "out/metrics.jsonl").read_text() == metrics)
        self.assertEqual([path.name for path in self.folder.glob("out*")], ["out"])


STEPS = 300
TRAINING = [TRAIN, "--steps", str(STEPS), "--log-every", "1", "--threads", "1"]
TRAINING += "--model mlp --data synthetic --image-size 4 --batch-size 8 --optimizer sgd".split()
TRAINING += "--lr 0.01 --schedule constant --warmup-epochs 0".split()
HOSTS = ("h1", "h2", "h3")
# With this set, the test measures the time from a cut to the next step with the default settings.
HASTE = [] if os.environ.get("ROUNDEL_TEST_DEFAULT_TIMEOUTS") else ["--host-timeout", "3"]


class LostHosts(ElasticTest):
    def setUp(self) -> None:
        super().setUp()
        self.shell("hosts_up 3")
        self.addCleanup(self.shell, "hosts_down")
        self.write("hosts", "\n".join(HOSTS))

    def shell(self, command: str) -> str:
        return subprocess.check_output(on_login(command), text=True)

    def begin(self, *flags: str) -> Job:
        """Slow links keep the run going, at little cost, until finish()."""
        for host in HOSTS:
            self.shell(f"tc -n {host} qdisc add dev eth0 root tbf rate 10mbit burst 64k limit 4m")
        limits = ["--min-np", "2", "--blacklist-cooldown-range", "1", "60", *HASTE]
        # As under ssh, a host's processes are out of mpirun's session, so its end signals none.
        mpirun = ["mpirun", "--bind-to", "none", "--mca", "plm_rsh_agent", "setsid --wait on"]
        mpirun += ["--mca", "mpi_yield_when_idle", "1"]
        return self.start(*LISTED, *limits, "--", *mpirun, *TRAINING, "--out", "out", *flags)

    def cut_off(self, job: Job, host: str) -> None:
        self.shell(f"cut_link {host}")
        start = time.monotonic()
        self.wait_for(job, "launching 2 ranks")
        config = self.folder / "out/config.toml"
        job.wait_until(lambda: "on 2 ranks" in config.read_text(), "the smaller job")
        # The new job has cut the metrics back to its checkpoint by now.
        records = job.records()
        job.wait_until(lambda: job.records() > records, "its first step")
        print(f"{time.monotonic() - start:.1f} s from the cut to the next step", file=sys.stderr)

    def finish(self, job: Job, launches: list[str]) -> None:
        self.wait_for(job, "launching 3 ranks", 2)
        for host in HOSTS:
            self.shell(f"tc -n {host} qdisc del dev eth0 root")
        self.assertEqual((job.finish(), self.launches(job)), (0, launches), job.output)
        summary = json.loads((self.folder / "out/summary.json").read_text())
        self.assertEqual((summary["nodes"], summary["global_batch"]), (3, 24))
        self.assertGreater(summary["resumed_from"], 0)
        records = map(json.loads, (self.folder / "out/metrics.jsonl").read_text().splitlines())
        steps = [record["step"] for record in records if record["kind"] == "steps"]
        self.assertEqual(steps, list(range(1, STEPS + 1)))
        self.assertEqual([path.name for path in self.folder.glob("out*")], ["out"])

        self.expect(0, *mpirun_on("h1:3"), *TRAINING, "--out", "calm")
        pairs = zip(weights_in(self.folder / "out"), weights_in(self.folder / "calm"), strict=True)
        difference = max(abs(a - b) for a, b in pairs)
        print(f"the weights differ from an undisturbed run's by {difference:.2g}", file=sys.stderr)
        self.assertLess(difference, 1e-5)

    def test_the_job_shrinks_grows_and_ends_with_the_weights_of_an_undisturbed_one(self) -> None:
        job = self.begin("--checkpoint-every", "5")
        job.wait_until(lambda: job.records() > 8, "checkpoints")
        self.cut_off(job, "h3")
        self.assertNotIn("starts afresh", job.output)
        self.shell("restore_link h3")
        self.finish(job, ["h1:1,h2:1,h3:1", "h1:1,h2:1", "h1:1,h2:1,h3:1"])

    def test_rank_0_freezes_with_the_lock_before_any_checkpoint_and_wakes_later(self) -> None:
        job = self.begin()
        job.wait_for_steps()
        frozen = self.shell("processes_on h1").replace("\n", " ")
        self.shell(f"kill -STOP {frozen}")
        self.cut_off(job, "h1")
        self.assertIn("starts afresh", job.output)
        self.assertIn("took over the lock that an earlier launch left behind", job.output)
        self.shell(f"restore_link h1; kill -CONT {frozen}")
        self.finish(job, ["h1:1,h2:1,h3:1", "h2:1,h3:1", "h2:1,h3:1,h1:1"])


if __name__ == "__main__":
    unittest.main()
