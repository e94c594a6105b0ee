"""horovodrun's flags, and which of them mean nothing here or cannot be honoured."""

import argparse
import importlib
from typing import Any

PROGRAM = "roundel-horovodrun"

# Each of these flags is accepted and changes nothing. It maps to how many values it takes.
_WITHOUT_EFFECT = {
    "--gloo": 0,
    "--gloo-timeout-seconds": 1,
    "--disable-cache": 0,
    "--start-timeout": 1,
    "--cycle-time-ms": 1,
    "--cache-capacity": 1,
    "--hierarchical-allreduce": 0,
    "--no-hierarchical-allreduce": 0,
    "--hierarchical-allgather": 0,
    "--no-hierarchical-allgather": 0,
    "--torus-allreduce": 0,
    "--no-torus-allreduce": 0,
    "--num-nccl-streams": 1,
    "--thread-affinity": 1,
    "--autotune": 0,
    "--no-autotune": 0,
    "--autotune-log-file": 1,
    "--autotune-warmup-samples": 1,
    "--autotune-steps-per-sample": 1,
    "--autotune-bayes-opt-max-samples": 1,
    "--autotune-gaussian-process-noise": 1,
    "--timeline-mark-cycles": 0,
    "--no-timeline-mark-cycles": 0,
    "--log-with-timestamp": 0,
    "--log-without-timestamp": 0,
    "--log-hide-timestamp": 0,
    "--no-log-hide-timestamp": 0,
    "--slots-per-host": 1,
    "--elastic-timeout": 1,
    "--reset-limit": 1,
    "--blacklist-cooldown-range": 2,
}
_LOG_LEVELS = ["TRACE", "DEBUG", "INFO", "WARNING", "ERROR", "FATAL"]
_FIXED_SIZE = "a job keeps the ranks that it starts with"
# A key of the config file is the name of a flag, without the prefix of its section.
_SECTIONS = {
    "params": "",
    "autotune": "autotune-",
    "timeline": "timeline-",
    "stall_check": "stall-check-",
    "library_options": "",
    "logging": "log-",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        raise ValueError(message)


class _Note(argparse.Action):
    def __call__(self, parser: Any, flags: Any, values: Any, option_string: Any = None) -> None:
        flags.without_effect = list(dict.fromkeys([*flags.without_effect, option_string]))


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="Runs a command under mpirun, with `import horovod` giving Roundel's.",
        epilog=f"These flags are accepted and change nothing: {' '.join(_WITHOUT_EFFECT)}",
    )
    parser.set_defaults(without_effect=[], stall_check=True, mpi_threads_disable=False)

    def add(names: str, metavar: str | None, text: str, **options: Any) -> None:
        options = ({"metavar": metavar} if metavar else {"action": "store_true"}) | options
        parser.add_argument(*names.split(), help=text, **options)

    add("-v --version", None, "print the versions")
    add("-cb --check-build", None, "print what this build supports")
    add("-np --num-proc", "N", "the number of ranks", type=_count)
    add("-H --hosts", "HOST:SLOTS,...", "where they run; by default on this host")
    add("-hostfile --hostfile", "FILE", "the same, as lines of `HOST slots=N`")
    add("-p --ssh-port", "PORT", "the port of ssh on the hosts", type=_count)
    add("-i --ssh-identity-file", "FILE", "the private key for ssh")
    add("--network-interfaces --network-interface", "A,B", "for MPI and NCCL", action="append")
    add("--tcp", None, "use only TCP between hosts")
    add("--mpi", None, "start the job with MPI, which is the only way")
    add("--mpi-args", "TEXT", "further arguments of mpirun")
    add("--binding-args", "TEXT", "mpirun's arguments for binding; by default ranks are unbound")
    add("--output-filename", "FOLDER", "also write each rank's output there")
    add("-prefix-timestamp --prefix-output-with-timestamp", None, "put the time before each line")
    add("--verbose", None, "print the mpirun command")
    add("--config-file", "FILE", "read flags from Horovod's YAML file; the command line wins")
    add("--fusion-threshold-mb", "N", "the size of the largest fused transfer", type=_count)
    add("--timeline-filename", "FILE", "write a trace of all ranks")
    add("--stall-check", None, "report late ranks, which is the default", default=True)
    add("--no-stall-check", None, "wait for ever", dest="stall_check", action="store_false")
    add("--stall-check-warning-time-seconds", "N", "name a rank that is this late", type=_count)
    add("--stall-check-shutdown-time-seconds", "N", "then end the job", type=_count)
    add("--log-level", "LEVEL", ", ".join(_LOG_LEVELS), type=str.upper, choices=_LOG_LEVELS)
    hidden = argparse.SUPPRESS
    add("--min-np --min-num-proc", "N", hidden, type=_count)
    add("--max-np --max-num-proc", "N", hidden, type=_count)
    add("--host-discovery-script", "FILE", hidden)
    add("--jsrun", None, hidden)
    add("--mpi-threads-disable", None, hidden)
    off = {"dest": "mpi_threads_disable", "action": "store_false", "default": False}
    add("--no-mpi-threads-disable", None, hidden, **off)
    for flag, values in _WITHOUT_EFFECT.items():
        parser.add_argument(flag, action=_Note, nargs=values, help=hidden)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as `python train.py`")
    return parser


def _read_config(path: str) -> tuple[list[str], list[str]]:
    """Returns the flags that Horovod's YAML file stands for, and its unknown sections."""
    try:
        yaml = importlib.import_module("yaml")
    except ImportError:
        raise ValueError("--config-file needs PyYAML. Run `pip install pyyaml`.") from None
    try:
        with open(path, "rb") as file:
            config = yaml.safe_load(file) or {}
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(f"--config-file cannot be read: {error}") from None
    if not isinstance(config, dict) or not all(
        isinstance(config.get(section) or {}, dict) for section in _SECTIONS
    ):
        raise ValueError(f"--config-file {path} must hold sections of `key: value` lines")
    controller = config.get("controller")
    flags = {"controller": f"--{controller}".lower()} if controller else {}
    for section, prefix in _SECTIONS.items():
        for key, value in (config.get(section) or {}).items():
            name = prefix[:-1] if key == "enabled" else prefix + str(key).replace("_", "-")
            if value is True:
                flags[f"{section}.{key}"] = f"--{name}"
            elif value is False and name == "stall-check":
                flags[f"{section}.{key}"] = "--no-stall-check"
            elif value is not False and value is not None:
                flags[f"{section}.{key}"] = f"--{name}={value}"
    parser = _parser()
    for key, flag in flags.items():
        try:
            # argparse takes an unknown flag that has a space for the command.
            if parser.parse_args([flag]).command:
                raise ValueError(f"unrecognized arguments: {flag}")
        except ValueError as error:
            raise ValueError(f"--config-file {path}, at {key}: {error}") from None
    return [*flags.values()], [key for key in config if key not in (*_SECTIONS, "controller")]


def _refuse_impossible(flags: argparse.Namespace) -> None:
    for flag, is_given, reason in [
        ("--jsrun", flags.jsrun, "run `python -m roundel.horovod SCRIPT` under jsrun yourself"),
        ("--host-discovery-script", flags.host_discovery_script, f"{_FIXED_SIZE}, so use -H"),
        ("--min-np", flags.min_np not in (None, flags.num_proc), f"{_FIXED_SIZE}, which -np sets"),
        ("--max-np", flags.max_np not in (None, flags.num_proc), f"{_FIXED_SIZE}, which -np sets"),
        ("--mpi-threads-disable", flags.mpi_threads_disable, "Roundel calls MPI from threads"),
    ]:
        if is_given:
            raise ValueError(f"{flag} is not supported: {reason}")


def parse(arguments: list[str]) -> argparse.Namespace:
    """Raises a ValueError that names the flag, if one is wrong or cannot be honoured."""
    flags = _parser().parse_args(arguments)
    if flags.config_file:
        from_file, unknown = _read_config(flags.config_file)
        flags = _parser().parse_args(from_file + arguments)
        flags.without_effect += [f"section {name!r} of {flags.config_file}" for name in unknown]
    if flags.command[:1] == ["--"]:
        del flags.command[0]
    if flags.version or flags.check_build:
        return flags
    _refuse_impossible(flags)
    if not flags.num_proc:
        raise ValueError("-np must give the number of ranks, which is at least 1")
    if flags.hosts and flags.hostfile:
        raise ValueError("give either --hosts or --hostfile, not both")
    if not flags.command:
        raise ValueError("a command must follow the flags, such as `python train.py`")
    return flags
