"""`python -m roundel.horovod`, roundel-horovodrun and horovod.run."""

import importlib.util
import json
import os
import shlex
import sys
import unittest

from jobs import JobTest, run

ALIASED = [sys.executable, "-m", "roundel.horovod"]
HOROVODRUN = [sys.executable, "-m", "roundel.horovod.horovodrun"]
# These tests must start the MPI that the library was built with.
MPIRUN = shlex.split(os.environ["ROUNDEL_TEST_MPIRUN"])[0]
PATH = {"PATH": os.path.dirname(MPIRUN) + os.pathsep + os.environ["PATH"]}

SPAWNING = """
    import multiprocessing, sys
    import horovod
    from horovod.runner.util.threads import in_thread

    def owner():
        return in_thread.__module__

    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(owner), horovod is sys.modules["roundel.horovod"], sys.argv[1:])
"""


class Alias(JobTest):
    def test_scripts_modules_and_their_workers_get_our_horovod(self):
        for target in [self.script(SPAWNING)], ["-m", "job"]:
            finished = run([*ALIASED, *target, "-m", "a b"], cwd=self.folder)
            self.assertEqual(
                finished.stdout, "roundel.horovod.runner.util.threads True ['-m', 'a b']\n"
            )

    def test_a_script_finds_its_neighbours_and_sets_the_status(self):
        self.script("STATUS = 7", "neighbour.py")
        script = self.script("import neighbour; raise SystemExit(neighbour.STATUS)")
        self.assertEqual(run([*ALIASED, script]).returncode, 7)

    def test_another_framework_is_refused(self):
        finished = run([*ALIASED, self.script("import horovod.tensorflow.keras")])
        self.assert_failed(finished, "ModuleNotFoundError: Roundel has no horovod.tensorflow")

    def test_a_missing_script_is_bad_input(self):
        for arguments in [], ["-m"], [self.folder / "absent.py"]:
            self.assertEqual(run([*ALIASED, *arguments]).returncode, 2)


class Horovodrun(JobTest):
    def command_for(self, *flags, version="mpirun (Open MPI) 4.1.4"):
        """Returns the arguments and the variables that a stand-in for mpirun is given."""
        self.script(
            f"""\
            #!{sys.executable}
            import json, os, sys
            given = json.dumps([sys.argv, dict(os.environ)])
            print({version!r} if "--version" in sys.argv else given)
            """,
            "mpirun",
        ).chmod(0o755)
        finished = run([*HOROVODRUN, *flags, "true"], {"PATH": str(self.folder)})
        self.assert_succeeded(finished)
        arguments, variables = json.loads(finished.stdout.splitlines()[-1])
        return shlex.join(arguments), variables

    def test_a_script_runs_unchanged_and_its_arguments_stay_text(self):
        script = self.script(
            """
            import json, pathlib, sys, torch
            import horovod.torch as hvd
            hvd.init()
            total = hvd.allreduce(torch.tensor(1), op=hvd.Sum).item()
            pathlib.Path(str(hvd.rank())).write_text(json.dumps([total, *sys.argv[1:]]))
            """
        )
        texts = ["a b", "$HOME", "it's; `true`", ":", "--mca", "x", "y", ""]
        flags = ["-np", "2", "--gloo", "--cycle-time-ms", "3.5"]
        finished = run([*HOROVODRUN, *flags, sys.executable, script, *texts], PATH, cwd=self.folder)
        self.assert_succeeded(finished)
        self.assertEqual(finished.stdout.count("note:"), 1)
        self.assertIn("--gloo, --cycle-time-ms", finished.stdout)
        self.assertEqual(json.loads((self.folder / "1").read_text()), [2, *texts])

    def test_flags_reach_mpirun_and_the_ranks(self):
        hosts = self.script("\ufeffone slots=2  # fast\n\ntwo:1\n", "hosts")
        command, variables = self.command_for(
            *["-np", "3", "--hostfile", hosts, "-p", "2222", "--network-interfaces", "lo"],
            *["--mpi-args=--report-bindings", "--fusion-threshold-mb", "2", "--no-stall-check"],
        )
        for part in "-H one:2,two:1", "plm_rsh_args '-p 2222'", "btl_tcp_if_include lo":
            self.assertIn(part, command)
        self.assertRegex(command, "-np 3 .*-x HOROVOD_FUSION_THRESHOLD .*--report-bindings")
        self.assertEqual(variables["HOROVOD_FUSION_THRESHOLD"], "2097152")
        self.assertEqual(variables["HOROVOD_STALL_CHECK_DISABLE"], "1")
        command, _ = self.command_for("-np", "2", version="HYDRA build details:")
        self.assertIn("-genvall -hosts localhost:2", command)

    @unittest.skipUnless(importlib.util.find_spec("yaml"), "PyYAML is not installed")
    def test_the_command_line_wins_over_the_config_file(self):
        text = "params: {fusion_threshold_mb: 1}\nlogging: {level: INFO}\nautotune: {enabled: true}"
        config = self.script(text, "config.yaml")
        _, variables = self.command_for("-np", "1", "--config-file", config, "--log-level", "DEBUG")
        self.assertEqual(variables["HOROVOD_FUSION_THRESHOLD"], "1048576")
        self.assertEqual(variables["HOROVOD_LOG_LEVEL"], "DEBUG")

    @unittest.skipUnless(importlib.util.find_spec("yaml"), "PyYAML is not installed")
    def test_mistakes_in_the_config_file_are_named(self):
        for text, message in [
            ("timeline: {file_name: a b}", "config.yaml, at timeline.file_name: unrecognized"),
            ("logging: {level: LOUD}", "config.yaml, at logging.level: .*LOUD"),
            ("stall-check: {enabled: false}", "without effect.*section 'stall-check'"),
        ]:
            self.script("#!/bin/sh", "mpirun").chmod(0o755)
            flags = ["-np", "1", "--config-file", self.script(text, "config.yaml")]
            finished = run([*HOROVODRUN, *flags, "true"], {"PATH": str(self.folder)})
            self.assertRegex(finished.stdout, message)

    def test_what_cannot_be_honoured_is_refused_by_name(self):
        for flags in [
            ["--jsrun"],
            ["--min-np", "1"],
            ["--host-discovery-script", "hosts.sh"],
            ["--mpi-threads-disable"],
            ["--hosts", "localhost:1"],
            ["--hosts", "local host:2"],
            ["--hostfile", self.folder / "absent"],
            ["--no-such-flag"],
        ]:
            finished = run([*HOROVODRUN, "-np", "2", *flags, "true"], PATH)
            self.assertEqual(finished.returncode, 2, finished.stdout)
            self.assertIn(flags[0], finished.stdout)


class Run(JobTest):
    def test_it_returns_each_ranks_result_or_raises(self):
        script = self.script(
            """
            import sys
            import horovod, roundel

            def work(factor, divisor):
                with roundel.Context() as context:
                    return context.rank * factor // divisor

            if __name__ == "__main__":
                print(horovod.run(work, (6,), {"divisor": int(sys.argv[1])}, np=2))
            """
        )
        self.assertEqual(run([*ALIASED, script, "2"], PATH).stdout, "[0, 3]\n")
        self.script("raise ImportError", "cloudpickle.py")  # This hides the real cloudpickle.
        self.assertEqual(run([*ALIASED, script, "3"], PATH, cwd=self.folder).stdout, "[0, 2]\n")
        finished = run([*ALIASED, script, "0"], PATH)
        self.assert_failed(finished, "(?s)ZeroDivisionError.*RuntimeError: the job failed")


if __name__ == "__main__":
    unittest.main()
