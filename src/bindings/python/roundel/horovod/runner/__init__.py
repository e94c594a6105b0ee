"""horovod.run, which calls a function on every rank of a new job."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from roundel.horovod import _pickling
from roundel.horovod.runner import _flags, _mpirun


def _as_flags(values: Mapping[str, Any]) -> list[str]:
    words = []
    for flag, value in values.items():
        if value is True:
            words.append(flag)
        elif isinstance(value, list):
            words += [flag, *map(str, value)]
        elif value is not None and value is not False:
            words.append(f"{flag}={value}")
    return words


def _pickle_call(*call: Any) -> bytes:
    # Plain pickle stores a function by its name, so the ranks must then import the caller's script.
    script = getattr(sys.modules["__main__"], "__file__", None)
    preamble = sys.path, sys.argv, None if _pickling.TAKES_ANY_FUNCTION else script
    try:
        return pickle.dumps(preamble) + _pickling.dumps(call)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        advice = "" if _pickling.TAKES_ANY_FUNCTION else ". Try `pip install cloudpickle`."
        raise ValueError(
            f"the function or its arguments cannot be pickled: {error}{advice}"
        ) from error


def _wait_for(job: "subprocess.Popen[bytes]") -> int:
    try:
        return job.wait()
    finally:
        # After an interrupt, mpirun ends its ranks on SIGTERM. SIGKILL would leave them running.
        job.terminate()
        job.wait()


def run(
    func: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int = 1,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    slots: int | None = None,
    reset_limit: int | None = None,
    cooldown_range: Sequence[int] | None = None,
    hosts: str | None = None,
    hostfile: str | None = None,
    host_discovery_script: str | None = None,
    start_timeout: int | None = None,
    ssh_port: int | None = None,
    ssh_identity_file: str | None = None,
    disable_cache: bool | None = None,
    output_filename: str | None = None,
    verbose: int | None = None,
    use_gloo: bool | None = None,
    use_mpi: bool | None = None,
    mpi_args: str | None = None,
    network_interface: str | None = None,
    network_interfaces: Iterable[str] | None = None,
    executable: str | None = None,
    np: int | None = None,
    min_np: int | None = None,
    max_np: int | None = None,
) -> list[Any]:
    """Calls `func(*args, **kwargs)` on `num_proc` ranks, and returns their results in rank order.

    The other arguments are flags of roundel-horovodrun. Other hosts must share the working folder.
    """
    if use_gloo and use_mpi:
        raise ValueError("give either use_gloo or use_mpi, not both")
    if "_ROUNDEL_IMPORTING_SCRIPT" in os.environ:
        raise RuntimeError('call horovod.run() under `if __name__ == "__main__":`')
    words = _as_flags(
        {
            "--num-proc": num_proc if np is None else np,
            "--min-np": min_np or min_num_proc,
            "--max-np": max_np or max_num_proc,
            "--slots-per-host": slots,
            "--reset-limit": reset_limit,
            "--blacklist-cooldown-range": list(cooldown_range) if cooldown_range else None,
            "--hosts": hosts,
            "--hostfile": hostfile,
            "--host-discovery-script": host_discovery_script,
            "--start-timeout": start_timeout,
            "--ssh-port": ssh_port,
            "--ssh-identity-file": ssh_identity_file,
            "--disable-cache": bool(disable_cache),
            "--output-filename": output_filename,
            "--verbose": bool(verbose),
            "--gloo": bool(use_gloo),
            "--mpi-args": mpi_args,
            "--network-interfaces": network_interface or ",".join(network_interfaces or ()) or None,
        }
    )
    flags = _flags.parse([*words, executable or sys.executable, "-m", f"{__name__}._task"])
    shared = os.getcwd() if hosts or hostfile else None
    with tempfile.TemporaryDirectory(prefix=".roundel-run-", dir=shared) as folder:
        Path(folder, "call").write_bytes(_pickle_call(func, args, kwargs or {}))
        flags.command.append(folder)
        command, environment = _mpirun.prepare(flags)
        sys.stdout.flush()
        if status := _wait_for(subprocess.Popen(command, env=environment)):
            raise RuntimeError(f"the job failed with status {status}; its output above says why")
        results = [Path(folder, str(rank)) for rank in range(flags.num_proc)]
        # A rank that has called sys.exit(0) leaves no result.
        return [pickle.loads(path.read_bytes()) if path.exists() else None for path in results]
