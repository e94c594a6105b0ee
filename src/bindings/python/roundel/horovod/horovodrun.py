"""roundel-horovodrun, which takes horovodrun's flags and becomes mpirun."""

import importlib.util
import os
import sys

import roundel
from roundel import horovod
from roundel._library import build_info
from roundel.horovod.runner import _flags, _mpirun


def _describe_build() -> str:
    has_cuda, nccl_version = build_info()
    present = {
        "PyTorch": importlib.util.find_spec("torch") is not None,
        "MPI": True,
        "CUDA": has_cuda,
        "NCCL": nccl_version > 0,
    } | dict.fromkeys(["TensorFlow", "MXNet", "Gloo", "DDL", "CCL"], False)
    return "\n".join(f"    [{'X' if found else ' '}] {name}" for name, found in present.items())


def main() -> int:
    try:
        flags = _flags.parse(sys.argv[1:])
        if flags.version or flags.check_build:
            print(f"{horovod.__version__} (Horovod's API on Roundel {roundel.__version__})")
            if flags.check_build:
                print(_describe_build())
            return 0
        command, environment = _mpirun.prepare(flags)
    except ValueError as error:
        print(f"{_flags.PROGRAM}: {error}", file=sys.stderr)
        return 2
    os.execve(command[0], command, environment)


if __name__ == "__main__":
    sys.exit(main())
