"""Runs a script or a module, in which `import horovod` gives Roundel's."""

import os
import runpy
import sys

from roundel.horovod import _alias

_USAGE = "usage: python -m roundel.horovod (SCRIPT | -m MODULE) [ARGUMENT ...]"


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n\n{__doc__}")
        return 0
    is_module = len(arguments) > 1 and arguments[0] == "-m"
    if not is_module and (not arguments or arguments[0].startswith("-")):
        print(_USAGE, file=sys.stderr)
        return 2
    if not is_module and not os.path.exists(arguments[0]):
        print(f"roundel.horovod: there is no script {arguments[0]!r}", file=sys.stderr)
        return 2
    _alias.install()
    os.environ["PYTHONPATH"] = _alias.python_path(os.environ)
    # multiprocessing replaces a spawned child's path with this one.
    sys.path.insert(1, _alias.FOLDER)
    sys.argv = arguments[is_module:]
    if is_module:
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
        runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
