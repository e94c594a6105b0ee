"""Runs the commands and compiles the code that the manual shows.

`docs_test.py Pages` needs no build. The other classes read variables that meson.build sets.
"""

import ast
import functools
import os
import re
import shlex
import subprocess
import tempfile
import textwrap
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import manual
import not_run
import stand_ins
from manual import SOURCE

TRAINERS = ("train", "roundel-train")
RUNNABLE = ("cd", "exec", "mpirun", "roundel", *TRAINERS)
FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
TORCH_HEADERS = Path("/usr/include/torch/csrc/api/include")

# Commands that leave what a page takes as given.
DOWNLOAD = f"train --model shape --data chats.jsonl --out {stand_ins.CACHED_MODEL}/snapshots/a"
RESNET = f"{stand_ins.CACHED_RESNET}/snapshots/a"
DOWNLOAD_RESNET = [
    "train --model transformers-resnet:depths=[1]:hidden_sizes=[8] --data photos --out published",
    f"exec cp published/model.safetensors {RESNET}",
]
GIVEN = {
    "README.md": [DOWNLOAD, *DOWNLOAD_RESNET],
    "fine-tuning.md": DOWNLOAD_RESNET,
    "language-models.md": [DOWNLOAD],
    "scaling.md": ["train --out runs/a", "train --out runs/b --lr 0.01"],
    "models.md": ["train --data photos --out resnet18"],
}


def is_run(line):
    return all(
        Path(words[0]).name in RUNNABLE and not not_run.is_listed(words)
        for words in manual.commands_in(line)
    )


def run(command, **options):
    return subprocess.run(
        ["timeout", "120", *command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


class Pages(unittest.TestCase):
    def test_links_and_anchors_resolve(self):
        for page in manual.PAGES:
            for link in manual.links(page):
                with self.subTest(page=page.name, link=link):
                    path, _, anchor = link.partition("#")
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, manual.anchors(target))

    def test_the_readme_links_every_page(self):
        readme, *pages = manual.PAGES
        linked = {SOURCE / link.partition("#")[0] for link in manual.links(readme)}
        self.assertEqual(set(pages) - linked, set())

    def test_the_files_that_it_names_exist(self):
        for page in manual.PAGES:
            for path in re.findall(rf"(?<![\w/.-]){manual.SOURCE_PATH}", page.read_text()):
                with self.subTest(page=page.name, path=path):
                    self.assertTrue((SOURCE / path).exists())

    def test_a_name_is_in_the_file_where_the_text_puts_it(self):
        claim = re.compile(rf"`(?:\w+::)*(\w+)`\s+in\s+`({manual.SOURCE_PATH}\.\w+)`")
        claims = [found for page in manual.PAGES for found in claim.findall(manual.prose(page))]
        self.assertGreater(len(claims), 15)
        for name, path in claims:
            with self.subTest(name=name, path=path):
                self.assertTrue(name in re.findall(r"\w+", (SOURCE / path).read_text()))

    def test_the_architecture_names_every_folder(self):
        named = set(manual.inline_code(SOURCE / "docs/architecture.md"))
        sources = [path for top in ("src", "cuda") for path in (SOURCE / top).rglob("*.[ch][pu]*")]
        self.assertEqual({str(path.parent.relative_to(SOURCE)) for path in sources} - named, set())

    def test_the_pages_that_the_sources_cite_exist(self):
        for top in ("cuda", "include", "src", "tools"):
            for path in filter(Path.is_file, (SOURCE / top).rglob("*")):
                for page in re.findall(rb"docs/[\w-]+\.md", path.read_bytes()):
                    with self.subTest(path=str(path.relative_to(SOURCE)), page=page):
                        self.assertTrue((SOURCE / page.decode()).exists())

    def test_quoted_code_equals_its_file(self):
        quotations = [block for block in manual.blocks() if block.quoted_file]
        self.assertGreater(len(quotations), 5)
        for block in quotations:
            with self.subTest(block.place):
                code = "\n" + (SOURCE / block.quoted_file).read_text()
                indented = (textwrap.indent(block.text, " " * depth) for depth in range(9))
                self.assertTrue(any(f"\n{text}" in code for text in indented), block.quoted_file)

    def test_every_block_is_run_or_listed(self):
        for block in manual.blocks():
            if block.language not in ("sh", "c", "cpp") and not block.quoted_file:
                with self.subTest(block.place):
                    self.assertIn((block.page.name, block.language), list(not_run.BLOCKS))
        for line in manual.command_lines():
            with self.subTest(line.place):
                listed = all(map(not_run.is_listed, manual.commands_in(line.text)))
                self.assertTrue(listed or is_run(line.text), f"not in not_run.py: {line.text}")

    def test_python_parses(self):
        for block in manual.blocks("python"):
            ast.parse(block.text, block.place)


class Code(unittest.TestCase):
    def compile(self, compiler, language, source):
        flags = ["-Wall", "-Werror", "-Wno-unused", "-Wno-return-type", "-fsyntax-only"]
        flags += [f"-I{SOURCE}/include", f"-I{Path(__file__).parent}", f"-isystem{TORCH_HEADERS}"]
        flags += run(["mpicc", "--showme:compile"]).stdout.split()
        done = run([*compiler, *flags, "-DOMPI_SKIP_MPICXX", "-x", language, "-"], input=source)
        self.assertEqual(done.returncode, 0, done.stdout)

    @staticmethod
    def split(block):
        """Its #include lines; and the rest, in a function unless it has a main."""
        includes = re.compile(r"^#include.*", re.M)
        body = f'\n#line {block.line} "{block.page}"\n{includes.sub("", block.text)}'
        if "int main(" not in body:
            body = f"void {block.page.stem.replace('-', '_')}_{block.line}(void) {{{body}}}"
        return "".join(f"{line}\n" for line in includes.findall(block.text)), body

    def test_cpp_compiles(self):
        source = '#include "prelude.hpp"\n'
        for block in manual.blocks("cpp"):
            page = block.page.stem.lower().replace("-", "_")
            # The build compiles the quoted files, and the prelude cannot stand in for them.
            if not block.quoted_file and ("torch::" not in block.text or TORCH_HEADERS.exists()):
                includes, body = self.split(block)
                source += f"{includes}namespace {page}::line_{block.line} {{{body}}}\n"
        self.compile(["c++", "-std=c++17"], "c++", source)
        if not TORCH_HEADERS.exists():
            self.skipTest("there is no libtorch, so the code that uses it was left out")

    def test_c_compiles(self):
        for block in manual.blocks("c"):
            source = "#include <roundel/roundel.h>\n" + "".join(self.split(block))
            self.compile(["cc", "-std=c99"], "c", source)


@functools.cache
def flags_of(*program):
    if program == ("tools/check",):  # It has no --help.
        text = re.search("# Usage:.*", (SOURCE / program[0]).read_text())[0]
    else:
        text = run([*program, "--help"], cwd=SOURCE).stdout
    if program == ("tools/gpu-check",):  # The script takes --bundle itself.
        text += re.search("# Usage:.*", (SOURCE / program[0]).read_text())[0]
    return set(re.findall(r"--[\w-]+", text)) | {"--help"}


def our_flags(words):
    """Each flag that a command gives to one of our programs, after that program."""
    train, roundel = os.environ["ROUNDEL_TEST_TRAIN"], os.environ["ROUNDEL_TEST_ROUNDEL"]
    program = None
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word == "--":
            program = (train,) if program == (roundel, "scale") else None
        elif flag := re.match(r"\[?(--[\w-]+)", word):
            if program:
                yield program, flag[1]
        elif re.fullmatch(r"(\./)?(train|roundel-train|tiny)|tools/quickstart|.*\.sbatch", word):
            program = (train,)
        elif word.endswith("pkg-config"):
            return
        elif word == "roundel":
            program = (roundel, following) if following.isalpha() else (roundel,)
        elif word in ("tools/benchmark", "tools/check", "tools/gpu-check"):
            program = (word,)


class Flags(unittest.TestCase):
    def test_the_list_is_what_the_table_of_settings_prints(self):
        printed = run([os.environ["ROUNDEL_TEST_SETTINGS_MARKDOWN"]]).stdout
        page = (SOURCE / "docs/settings.md").read_text()
        listed = page[page.index("\n### ") : page.index("\n## Environment variables")]
        self.maxDiff = None
        self.assertEqual(listed.strip(), printed.strip())

    def test_those_of_commands_that_are_not_run_are_in_the_help(self):
        lines = [line for line in manual.command_lines() if not is_run(line.text)]
        commands = [(line.place, c) for line in lines for c in manual.commands_in(line.text)]
        for page in manual.PAGES:
            commands += [(page.name, code.split()) for code in manual.inline_code(page)]
        for place, words in commands:
            for program, flag in our_flags(words):
                with self.subTest(place, command=" ".join(words)):
                    self.assertTrue(flag in flags_of(*program), f"--help has no {flag}")


def cut_short(line):
    """The line for two ranks on this host, a few steps and the stand-ins."""
    line = re.sub(r" (-np \d+|-H \S+|--bind-to none|--oversubscribe)", "", line)
    words = manual.commands_in(line)[-1]
    if words[:2] == ["roundel", "scale"] and "--from" not in words:
        line = line.replace(" scale ", " scale --ranks 2 ") + " --data photos --steps 5"
    elif any(Path(word).name in TRAINERS for word in words) and "pack" not in words:
        if "--data" not in words and not {"--resume", "--out"} <= set(words):
            line += " --data fashion-mnist"
        if "--steps" not in words:
            line += " --steps 4" if "--resume" in words else " --steps 2"
    line = line.replace(FASHION_MNIST, "fashion-mnist")
    return re.sub(r"\bmpirun\b", f"{os.environ['ROUNDEL_TEST_MPIRUN']} -np 2", line)


def follow(page):
    """Runs a page's commands in order, in a new folder. Returns the first failure, if any."""
    lines = [("given", text) for text in GIVEN.get(page.name, [])]
    lines += [(line.place, line.text) for line in manual.command_lines() if line.page == page]
    with tempfile.TemporaryDirectory(prefix="roundel-") as scratch:
        folder = Path(scratch)
        stand_ins.fill(folder)
        (folder / "build").symlink_to(".")
        for name in TRAINERS:
            (folder / name).symlink_to(os.environ["ROUNDEL_TEST_TRAIN"])
        (folder / "roundel").symlink_to(os.environ["ROUNDEL_TEST_ROUNDEL"])
        environment = os.environ | {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "TMPDIR": scratch,  # Launchers that start at once must not share a session folder.
            "OMP_NUM_THREADS": "1",
            "HF_HUB_CACHE": f"{folder}/hub",
            "ROUNDEL_CACHE": f"{folder}/cache",
            "OMPI_MCA_ess_singleton_isolated": "1",  # These two let Open MPI start quickly.
            "OMPI_MCA_pml": "ob1",
        }
        for place, line in lines:
            if is_run(line):
                command = cut_short(line)
                done = run(["sh", "-ec", command], cwd=folder, env=environment, input="Is it 3?\n")
                # The doctor's 1 is a finding about this host, such as too few cores.
                if done.returncode not in ((0, 1) if "doctor" in shlex.split(line) else (0,)):
                    return f"{place}: {command}\nended with {done.returncode}:\n{done.stdout}"
    return None


class Commands(unittest.TestCase):
    def test_they_succeed(self):
        pages = sorted({line.page for line in manual.command_lines() if is_run(line.text)})
        self.assertGreater(len(pages), 5)
        with ThreadPoolExecutor(2) as pool:
            failures = list(filter(None, pool.map(follow, pages)))
        self.assertFalse(failures, "\n".join(["", *failures]))


if __name__ == "__main__":
    unittest.main()
