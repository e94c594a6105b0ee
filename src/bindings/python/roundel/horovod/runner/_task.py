"""The program that horovod.run starts on every rank. Its argument is the folder with the call."""

import multiprocessing.spawn
import os
import pickle
import sys
from pathlib import Path

from roundel._process import _LAUNCHER_VARIABLES
from roundel.horovod import _alias, _pickling


def main(folder: Path) -> None:
    rank = next(os.environ[name] for name in _LAUNCHER_VARIABLES if name in os.environ)
    _alias.install()
    with open(folder / "call", "rb") as file:
        path, sys.argv, script = pickle.load(file)
        sys.path[:] = dict.fromkeys([_alias.FOLDER, *path, *sys.path])
        if script and os.path.exists(script):
            os.environ["_ROUNDEL_IMPORTING_SCRIPT"] = "1"
            multiprocessing.spawn.import_main_path(script)
            del os.environ["_ROUNDEL_IMPORTING_SCRIPT"]
        function, arguments, keywords = pickle.load(file)
    (folder / rank).write_bytes(_pickling.dumps(function(*arguments, **keywords)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
