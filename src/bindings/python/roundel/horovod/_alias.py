"""Makes `import horovod` give this package."""

import importlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType

# A process that has this folder on its path installs the alias when it first imports horovod.
FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_path")


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives the same module under both names, since a second copy would have its own state."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "horovod":
            return None
        if importlib.util.find_spec(f"roundel.{name}") is None:
            raise ModuleNotFoundError(
                f"Roundel has no {name}. It provides horovod.torch and horovod.run; a script for "
                "another framework needs Horovod itself.",
                name=name,
            )
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"roundel.{module.__name__}")


def install() -> None:
    if not any(isinstance(finder, _Alias) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Alias())
    sys.modules["horovod"] = sys.modules["roundel.horovod"]


def python_path(environment: Mapping[str, str]) -> str:
    """Returns the PYTHONPATH under which a new process has the alias too."""
    others = environment.get("PYTHONPATH")
    return FOLDER + os.pathsep + others if others else FOLDER
