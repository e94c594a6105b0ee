"""Prints the translation units through which clang-tidy sees some source files, largest first.

Usage: lint_units.py BUILD_FOLDER FILES...

Meson compiles files in groups, and checking a group costs little more than checking one of its
files. A file that is built outside Meson, or only with a sanitizer, stands for itself.
"""

import json
import re
import sys
from pathlib import Path

BUILT_OUTSIDE = ("docs/examples/", "tests/bindings/libtorch_test.cpp", "tests/sanitizers/")


def units_of(build: Path) -> dict[Path, set[Path]]:
    units = {}
    for command in json.loads((build / "compile_commands.json").read_text()):
        unit = build / command["file"]
        members = re.findall(r"^#include<(.*)>$", unit.read_text(), re.MULTILINE) or [unit]
        units[unit] = {Path(member).resolve() for member in members}
    return units


def main(build: Path, files: list[str]) -> None:
    outside = [file for file in files if file.startswith(BUILT_OUTSIDE)]
    wanted = {Path(file).resolve() for file in files if file not in outside}
    chosen = []
    for unit, members in sorted(units_of(build).items(), key=lambda item: -len(item[1])):
        if members & wanted:
            chosen.append(str(unit))
            wanted -= members
    for file in files:
        if Path(file).resolve() not in wanted:
            continue
        if file.startswith("src/"):  # A stand-in for a back end that this build has.
            outside.append(file)
        else:
            print(f"not checked, since {build} does not compile it: {file}", file=sys.stderr)
    print(*outside, *chosen, sep="\n", end="\n" if outside or chosen else "")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
