"""Where the programs are, in a build or in a bundle, and the environment that they need."""

import configparser
import os
import re
import site
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

DEFAULT_DATA = Path("/usr/share/datasets/fashion-mnist")
SOURCE = Path(__file__).resolve().parent.parent.parent.parent
CUDA_LIBRARY = re.compile(r"lib(cuda|cudart|cudnn\w*|cublas\w*|nccl|nv\w+)\.so")


def glibc_version() -> str:
    return (os.confstr("CS_GNU_LIBC_VERSION") or "0").split()[-1]


def cuda_roots() -> list[Path]:
    named = [os.environ.get(name) for name in ("CUDA_PATH", "CUDA_HOME")]
    return [Path(root) for root in (*named, "/usr/local/cuda") if root]


def needed_libraries(
    files: Iterable[Path], environment: dict[str, str] | None = None
) -> dict[str, Path | None]:
    """Every library that these load, by name, with its path if it is found."""
    listing = subprocess.run(
        ["ldd", *files], env=environment, capture_output=True, text=True, timeout=10
    ).stdout
    libraries: dict[str, Path | None] = {}
    for name, found in re.findall(r"^\t(\S+) => (?:not found|(/.*) \(0x\w+\))$", listing, re.M):
        libraries[name] = Path(found) if found else None
    for loader in re.findall(r"^\t(/\S+) \(0x\w+\)$", listing, re.M):
        libraries[Path(loader).name] = Path(loader)
    return libraries


class Installation:
    def __init__(self, listing: Path) -> None:
        config = configparser.ConfigParser(interpolation=None)
        config.read_string(listing.read_text())
        root = listing.resolve().parent
        self.programs = {role: root / path for role, path in config["programs"].items()}
        self.data = DEFAULT_DATA
        self.python_package = SOURCE / "src/bindings/python/roundel"
        self.python_tests = SOURCE / "tests/bindings/python"
        self.environment = dict(os.environ)
        self._loader: list[str] = []
        self._libraries: list[Path] = []
        self._inherited = [path for path in os.getenv("LD_LIBRARY_PATH", "").split(":") if path]
        self._glibc: list[Path] = []
        if config.has_section("bundle"):
            self._enter_bundle(root, config["bundle"])
        self.cuda_libraries = self._find_cuda_libraries()

    def command(self, role: str) -> list[str]:
        """What starts a program, on the bundle's C library if the host's is too old."""
        return self.command_for(self.programs[role])

    def command_for(self, program: Path) -> list[str]:
        search = ":".join([*map(str, self._glibc), self.environment.get("LD_LIBRARY_PATH", "")])
        prefix = [*self._loader, "--library-path", search] if self._loader else []
        return [*prefix, str(program)]

    def missing_libraries(self) -> list[str]:
        return [name for name, path in self.cuda_libraries.items() if path is None]

    def _enter_bundle(self, root: Path, bundle: configparser.SectionProxy) -> None:
        if (root / "data").is_dir():
            self.data = root / "data"
        self.python_package, self.python_tests = root / "python/roundel", root / "python"
        self._add_library_folder(root / "lib")

        def numbers(version: str) -> list[int]:
            return [int(part) for part in version.split(".")]

        # The newer of the two serves both the host's CUDA libraries and our own.
        if numbers(glibc_version()) < numbers(bundle["glibc"]):
            self._loader = [str(root / "glibc" / bundle["loader"])]
            self._glibc = [root / "glibc"]
        for prefix, folder in (("OPAL", root / "openmpi"), ("PMIX", root / "pmix")):
            self.environment |= {
                f"{prefix}_PREFIX": str(folder),
                f"{prefix}_SYSCONFDIR": str(folder),
                f"{prefix}_PKGLIBDIR": str(folder / "components"),
                f"{prefix}_PKGDATADIR": str(folder / "help"),
            }
        self.environment |= {
            "OMPI_MCA_plm": "isolated",  # The host may have no ssh.
            "HWLOC_PLUGINS_PATH": str(root / "lib/no-plugins"),
        }

    def _add_library_folder(self, folder: Path) -> None:
        self._libraries.append(folder)
        folders = [*map(str, self._libraries), *self._inherited]
        self.environment["LD_LIBRARY_PATH"] = ":".join(folders)

    def _find_cuda_libraries(self) -> dict[str, Path | None]:
        """Looks for what the loader cannot find in the toolkit, and in NVIDIA's Python wheels."""
        folders = [root / name for root in cuda_roots() for name in ("lib64", "lib")]
        for packages in (*sys.path, site.getusersitepackages()):
            folders += sorted(Path(packages).glob("nvidia/*/lib"))
        while True:
            needed = needed_libraries(self.programs.values(), self.environment)
            cuda = {name: path for name, path in needed.items() if CUDA_LIBRARY.match(name)}
            useful = [
                folder
                for folder in folders
                if folder not in self._libraries
                and any(path is None and (folder / name).exists() for name, path in cuda.items())
            ]
            if not useful:
                return dict(sorted(cuda.items()))
            self._add_library_folder(useful[0])
