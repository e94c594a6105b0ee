"""tools/peers/run uses only the peers that the manual's figures name. micromamba is a stand-in."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]

# It installs the version that is asked for, or else an old one, as a solver may.
MICROMAMBA = """#!/bin/bash
while [[ $1 != -p ]]; do shift; done
prefix=$2
shift 4
mkdir -p "$prefix/bin" "$prefix/conda-meta"
printf '#!/bin/sh\\necho started\\n' | tee "$prefix/bin/python" >"$prefix/bin/mpiexec"
chmod +x "$prefix"/bin/*
for wanted; do
  IFS== read -r name version _ <<<"$wanted"
  [[ $version == [0-9]* ]] || version=0.1
  touch "$prefix/conda-meta/$name-${version/\\*/0}-cpu_0.json"
done
echo installed >&2
"""


class PeerVersions(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="roundel peers-")
        self.addCleanup(scratch.cleanup)
        self.home = Path(scratch.name)
        (self.home / "micromamba").write_text(MICROMAMBA)
        (self.home / "micromamba").chmod(0o755)

    def run_peer(self, *arguments):
        variables = {"PEERS_HOME": str(self.home), "PATH": f"{self.home}:{os.environ['PATH']}"}
        return subprocess.run(
            [SOURCE / "tools/peers/run", *arguments],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=30,
        )

    def record(self, environment, package):
        (found,) = (self.home / environment / "conda-meta").glob(f"{package}-[0-9]*.json")
        return found

    def test_it_installs_the_published_versions_once(self):
        published = re.search(
            r"from PyTorch ([\d.]+); Horovod ([\d.]+) on PyTorch (\d+\.\d+\.\d+)",
            (SOURCE / "docs/performance.md").read_text(),
        )
        for python in ("python", "horovod-python"):
            first, second = self.run_peer(python), self.run_peer(python)
            self.assertEqual((first.stdout, first.stderr), ("started\n", "installed\n"))
            self.assertEqual((second.stdout, second.stderr), ("started\n", ""))
        packages = [("torch", "pytorch"), ("horovod", "horovod"), ("horovod", "pytorch")]
        installed = tuple(self.record(*package).name.split("-")[1] for package in packages)
        self.assertEqual(installed, published.groups())

    def test_it_refuses_an_environment_with_another_version(self):
        self.run_peer("python")
        self.run_peer("horovod-python")
        cases = [
            ("torch", "pytorch", "2.10.0", ["ddp", "launched", "exchange.py"]),
            ("horovod", "horovod", "0.28.10", ["horovod", "2", "exchange.py"]),
            ("horovod", "torchvision", "0.15.2", ["horovod-python"]),
        ]
        for environment, package, version, arguments in cases:
            with self.subTest(package):
                pinned = self.record(environment, package)
                other = pinned.rename(pinned.with_name(f"{package}-{version}-cpu_0.json"))
                done = self.run_peer(*arguments)
                other.rename(pinned)
                self.assertEqual((done.returncode, done.stdout), (2, ""))
                self.assertIn(f"{self.home / environment} has {package} {version},", done.stderr)


if __name__ == "__main__":
    unittest.main()
