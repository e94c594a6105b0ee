"""Turns horovodrun's flags into a command for Open MPI's mpirun, or for that of MPICH."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from argparse import Namespace

from roundel.horovod import _alias
from roundel.horovod.runner._flags import PROGRAM

_HOST = re.compile(r"(\w[\w.@-]*)(?:(?::|\s+slots=)([1-9]\d*)(?:\s+max.slots=\d+)?)?")
# These describe the launching shell or its host, so they would be wrong on a rank.
_NOT_EXPORTED = re.compile(r"_|OLDPWD|PWD|SHLVL|HOSTNAME|SSH_\w+")


def _hosts(flags: Namespace) -> list[tuple[str, int]]:
    flag, entries = "--hosts", (flags.hosts or f"localhost:{flags.num_proc}").split(",")
    if flags.hostfile:
        try:
            with open(flags.hostfile, encoding="utf-8-sig") as file:
                flag, entries = "--hostfile", [line.partition("#")[0] for line in file]
        except (OSError, UnicodeError) as error:
            raise ValueError(f"--hostfile cannot be read: {error}") from None
    hosts = []
    for entry in filter(None, map(str.strip, entries)):
        if not (match := _HOST.fullmatch(entry)):
            raise ValueError(f"{flag} has {entry!r}, which is neither HOST:N nor `HOST slots=N`")
        hosts.append((match[1], int(match[2] or 1)))
    if (slots := sum(count for _, count in hosts)) < flags.num_proc:
        raise ValueError(f"-np is {flags.num_proc}, but {flag} has only {slots} slots")
    return hosts


def _plain(flag: str, text: str) -> str:
    """mpirun splits such a value at spaces, and passes it through the other hosts' shells."""
    if shlex.quote(text) != text:
        raise ValueError(f"{flag} is {text!r}, but mpirun cannot pass on spaces or shell symbols")
    return text


def _words(flag: str, text: str | None) -> list[str]:
    try:
        return shlex.split(text or "")
    except ValueError as error:
        raise ValueError(f"{flag} cannot be split into arguments: {error}") from None


def _ssh_arguments(flags: Namespace) -> str:
    words = ["-p", str(flags.ssh_port)] if flags.ssh_port else []
    if flags.ssh_identity_file:
        words += ["-i", _plain("--ssh-identity-file", flags.ssh_identity_file)]
    return " ".join(words)


def _interfaces(flags: Namespace) -> str:
    names = ",".join(flags.network_interfaces or ())
    return names and _plain("--network-interfaces", names)


def _environment(flags: Namespace) -> dict[str, str]:
    fusion = flags.fusion_threshold_mb
    settings = {
        "PYTHONPATH": _alias.python_path(os.environ),
        "HOROVOD_FUSION_THRESHOLD": None if fusion is None else fusion * 2**20,
        "HOROVOD_TIMELINE": flags.timeline_filename,
        "HOROVOD_STALL_CHECK_DISABLE": None if flags.stall_check else 1,
        "HOROVOD_STALL_CHECK_TIME_SECONDS": flags.stall_check_warning_time_seconds,
        "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": flags.stall_check_shutdown_time_seconds,
        "HOROVOD_LOG_LEVEL": flags.log_level,
        "NCCL_SOCKET_IFNAME": _interfaces(flags) or None,
        "NCCL_IB_DISABLE": 1 if flags.tcp else None,
    }
    return os.environ | {name: str(value) for name, value in settings.items() if value is not None}


def _open_mpi_arguments(flags: Namespace, environment: dict[str, str]) -> list[str]:
    words = ["--allow-run-as-root", "--tag-output"]
    words += ["-H", ",".join(f"{host}:{slots}" for host, slots in _hosts(flags))]
    words += _words("--binding-args", flags.binding_args or "--bind-to none --map-by slot")
    if ssh := _ssh_arguments(flags):
        words += ["--mca", "plm_rsh_args", ssh]
    if interfaces := _interfaces(flags):
        words += ["--mca", "btl_tcp_if_include", interfaces]
    if flags.tcp:
        words += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp"]
    if flags.output_filename:
        if ":" in flags.output_filename:
            raise ValueError("--output-filename has a colon, which mpirun takes for an option")
        words += ["--output-filename", os.path.abspath(flags.output_filename)]
    if flags.prefix_output_with_timestamp:
        words.append("--timestamp-output")
    for name in sorted(environment):
        if name.isidentifier() and not _NOT_EXPORTED.fullmatch(name):
            words += ["-x", name]
    return words


def _mpich_arguments(flags: Namespace) -> list[str]:
    for flag, is_given in [
        ("--tcp", flags.tcp),
        ("--prefix-output-with-timestamp", flags.prefix_output_with_timestamp),
        ("--ssh-port", flags.ssh_port),
        ("--ssh-identity-file", flags.ssh_identity_file),
        ("--output-filename", flags.output_filename),
        ("--network-interfaces with several names", "," in _interfaces(flags)),
    ]:
        if is_given:
            raise ValueError(f"{flag} needs Open MPI. Give your mpirun's own form in --mpi-args.")
    words = ["-l", "-genvall"]
    words += ["-hosts", ",".join(f"{host}:{slots}" for host, slots in _hosts(flags))]
    if interface := _interfaces(flags):
        words += ["-iface", interface]
    return words + _words("--binding-args", flags.binding_args)


def prepare(flags: Namespace) -> tuple[list[str], dict[str, str]]:
    """Returns the command and its environment, and prints the note on flags without effect."""
    mpirun = shutil.which("mpirun") or shutil.which("mpirun", path=os.path.dirname(sys.executable))
    if mpirun is None:
        raise ValueError(
            "mpirun is not on PATH. Run `apt install openmpi-bin`, or load MPI's module."
        )
    version = subprocess.run([mpirun, "--version"], capture_output=True, text=True, check=False)
    environment = _environment(flags)
    if re.search("HYDRA|Intel", version.stdout):
        words = _mpich_arguments(flags)
    else:
        words = _open_mpi_arguments(flags, environment)
    words += _words("--mpi-args", flags.mpi_args)
    # As separate words, a ":" or an "--mca" among the script's arguments would be read by mpirun.
    words += ["/bin/sh", "-c", f"exec {shlex.join(flags.command)}"]
    command = [mpirun, "-np", str(flags.num_proc), *words]
    if flags.without_effect:
        names = ", ".join(flags.without_effect)
        print(f"{PROGRAM}: note: without effect on Roundel: {names}", file=sys.stderr, flush=True)
    if flags.verbose:
        print(shlex.join(command), file=sys.stderr, flush=True)
    return command, environment
