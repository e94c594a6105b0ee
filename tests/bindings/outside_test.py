"""Uses Roundel from outside: its exports, its headers, and programs built on an installed copy."""

import array
import difflib
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
HEADERS = SOURCE / "include/roundel"
EXAMPLES = SOURCE / "docs/examples"
WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Werror"
ONE_LINER = (
    "$(pkg-config --cflags --libs roundel) -Wl,-rpath,$(pkg-config --variable=libdir roundel)"
)


def quoted(path: Path | str) -> str:
    return shlex.quote(str(path))


class InScratchFolder(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="roundel-")
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        # Launchers that start at once must not share a session folder.
        cls.environment = os.environ | {"TMPDIR": scratch.name}
        cls.environment.pop("LD_LIBRARY_PATH", None)  # Meson points it at the build folder.

    @classmethod
    def shell(cls, command: str, status: int = 0) -> str:
        done = subprocess.run(
            ["timeout", "800", "sh", "-ec", command],
            cwd=cls.folder,
            env=cls.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode != status:
            raise AssertionError(f"{command}\nended with {done.returncode}:\n{done.stdout}")
        return done.stdout

    @classmethod
    def launch(cls, ranks: int, command: str, status: int = 0) -> str:
        launcher = os.environ["ROUNDEL_TEST_MPIRUN"]
        return cls.shell(f"timeout 120 {launcher} -np {ranks} {command}", status)


class Installed(InScratchFolder):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        build = quoted(os.environ["ROUNDEL_TEST_BUILD"])
        cls.shell(f'meson install -C {build} --no-rebuild --destdir "$PWD/root"')
        options = json.loads(cls.shell(f"meson introspect --buildoptions {build}"))
        prefix = next(option["value"] for option in options if option["name"] == "prefix")
        # Nothing that was installed may depend on where it was put.
        cls.prefix = (cls.folder / f"root{prefix}").rename(cls.folder / "moved")
        (package,) = cls.prefix.rglob("roundel.pc")
        search = [str(package.parent), os.environ.get("PKG_CONFIG_PATH", "")]
        cls.environment["PKG_CONFIG_PATH"] = ":".join(filter(None, search))
        shutil.copytree(EXAMPLES, cls.folder / "examples")


class Exports(InScratchFolder):
    def test_the_library_exports_its_public_symbols_and_no_others(self) -> None:
        library = quoted(os.environ["ROUNDEL_TEST_LIBRARY"])
        self.assertRegex(self.shell(f"objdump -p {library}"), r"SONAME +libroundel\.so\.0\n")
        lines = self.shell(f"nm -D --defined-only --demangle {library}").splitlines()
        symbols = {line.split(" ", 2)[2] for line in lines} - {"ROUNDEL_0"}
        c_functions = set(
            re.findall(r"^\w.* (roundel_\w+)\(", (HEADERS / "roundel.h").read_text(), re.M)
        )
        c_symbols = {f"{name}@@ROUNDEL_0" for name in c_functions}
        self.assertGreater(len(c_symbols), 60)
        self.assertEqual(c_symbols - symbols, set())

        declared = "".join(header.read_text() for header in HEADERS.glob("*.hpp"))
        public = set(re.findall(r"(?:class|struct) ROUNDEL_API (\w+)", declared))
        public |= set(re.findall(r"^ROUNDEL_API \S+ (\w+)\(", declared, re.M))
        form = r"(?:[a-z ]+ for )?roundel::(\w+)(?:::[~\w=]+)?(?:\[abi:\w+\])?[(@]"
        exported = {
            found[1] if (found := re.match(form, symbol)) else symbol
            for symbol in symbols - c_symbols
        }
        self.assertEqual(exported, public)


class Headers(Installed):
    def test_each_compiles_alone_as_cpp17_and_exposes_no_dependency(self) -> None:
        headers = [path for path in HEADERS.glob("*.h*") if path.name != "libtorch.hpp"]
        self.assertGreater(len(headers), 10)
        for header in headers:
            with self.subTest(header.name):
                self.shell(
                    f"echo '#include <roundel/{header.name}>' | c++ -std=c++17 {WARNINGS} -x c++ "
                    "-fsyntax-only -MD -MF used $(pkg-config --cflags roundel) -"
                )
                used = (self.folder / "used").read_text().replace(str(self.folder), "")
                self.assertNotRegex(used, "spdlog|/fmt/|cuda|nccl|torch")


class WaysIn(Installed):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.shell(f"c++ {WARNINGS} examples/train_before.cpp -o before")
        cls.alone = cls.shell("./before")

    def assert_trains_as_one_process_does(self, output: str) -> None:
        def numbers(text: str) -> list[float]:
            lines = re.findall(r"^(?:loss|weights) (.*)", text, re.M)
            return [float(word) for word in " ".join(lines).split()]

        expected = numbers(self.alone)
        self.assertLess(expected[0], 0.1)  # Untrained, the loss is about 1.
        for got, wanted in zip(numbers(output), expected, strict=True):
            self.assertAlmostEqual(got, wanted, delta=1e-4)

    def test_before_and_after_differ_by_at_most_ten_lines(self) -> None:
        for suffix in ("cpp", "c"):
            before, after = (
                (EXAMPLES / f"train_{when}.{suffix}").read_text().splitlines()
                for when in ("before", "after")
            )
            edits = difflib.SequenceMatcher(None, before, after).get_opcodes()
            changed = sum(max(b - a, d - c) for kind, a, b, c, d in edits if kind != "equal")
            self.assertIn(changed, range(1, 11), suffix)

    def test_the_manual_shows_the_example_as_it_is(self) -> None:
        code = (EXAMPLES / "train_after.cpp").read_text().split("int main")[1]
        manual = re.sub(r" +// (new|changed)", "", (SOURCE / "docs/library.md").read_text())
        self.assertIn(code, manual)

    def test_pkg_config(self) -> None:
        self.shell(f"c++ -std=c++17 {WARNINGS} examples/train_after.cpp {ONE_LINER} -o after")
        self.assert_trains_as_one_process_does(self.launch(1, "./after"))
        self.assert_trains_as_one_process_does(self.launch(3, "./after"))

    def test_pkg_config_from_c(self) -> None:
        self.shell(f"cc -std=c99 {WARNINGS} examples/train_before.c -lm -o before_c")
        self.shell(f"cc -std=c99 {WARNINGS} examples/train_after.c {ONE_LINER} -lm -o after_c")
        self.assert_trains_as_one_process_does(self.shell("./before_c"))
        self.assert_trains_as_one_process_does(self.launch(3, "./after_c"))

    def test_the_c_example_compiles_as_cpp(self) -> None:
        self.shell(f"c++ -std=c++17 {WARNINGS} -x c++ examples/train_after.c {ONE_LINER} -o as_cpp")
        self.assert_trains_as_one_process_does(self.launch(2, "./as_cpp"))

    def test_pkg_config_follows_a_moved_installation(self) -> None:
        for package in self.prefix.rglob("*.pc"):
            found = self.shell(f"pkg-config --variable=prefix {package.stem}").strip()
            self.assertEqual(Path(found).resolve(), self.prefix.resolve())

    def test_cmake(self) -> None:
        self.shell(f"cmake -G Ninja -S examples -B cmake -DCMAKE_PREFIX_PATH={quoted(self.prefix)}")
        self.shell("cmake --build cmake --target train_after train_after_c")
        self.assert_trains_as_one_process_does(self.launch(2, "cmake/train_after"))
        self.assert_trains_as_one_process_does(self.launch(2, "cmake/train_after_c"))

    def test_meson_wrap(self) -> None:
        # Made from the working tree, and without the trainer's and the tests' folders.
        parts = ["meson.build", "meson_options.txt", "include", "src", "cuda", "tools"]
        self.shell(
            f"mkdir upstream; cp -r {' '.join(quoted(SOURCE / part) for part in parts)} upstream\n"
            "cd upstream; rm -r src/train src/nn; git init -q -b main; git add .\n"
            "git -c user.name=test -c user.email=test@localhost commit -q -m Copy"
        )
        (self.folder / "examples/subprojects").mkdir()
        (self.folder / "examples/subprojects/roundel.wrap").write_text(
            f"[wrap-git]\nurl = file://{self.folder}/upstream\nrevision = main\n\n"
            "[provide]\ndependency_names = roundel\n"
        )
        log = self.shell(
            "meson setup wrap examples --force-fallback-for=roundel -Doptimization=0 "
            "-Droundel:cuda=disabled"
        )
        self.assertNotRegex(log, "(?i)dnnl|cli11|nlohmann|gtest")
        self.shell("meson compile -C wrap train_after")
        self.assertIn("wrap/subprojects/roundel", self.shell("ldd wrap/train_after"))
        self.assert_trains_as_one_process_does(self.launch(2, "wrap/train_after"))

    @unittest.skipUnless(os.environ["ROUNDEL_TEST_PROGRAMS"], "the trainer is not built")
    def test_installed_programs_find_the_library(self) -> None:
        for name in ("roundel", "roundel-train"):
            program = quoted(self.prefix / "bin" / name)
            self.assertIn(f"libroundel.so.0 => {self.prefix}", self.shell(f"ldd {program}"))
            self.assertIn("--help", self.launch(1, f"{program} --help"))

    def test_the_gpu_module_looks_for_cuda_where_the_library_does(self) -> None:
        def run_path(library: Path) -> str:
            return self.shell(f"readelf -d {quoted(library)} | sed -n 's/.*R[UN]*PATH.*: //p'")

        module = next(self.prefix.rglob("libroundel-train-cuda-*.so"), None)
        if module is None:
            self.skipTest("the build has no GPU back end")
        self.assertEqual(run_path(module), run_path(module.with_name("libroundel.so")))

    @unittest.skipUnless(os.environ["ROUNDEL_TEST_NVCC"], "there is no nvcc")
    def test_cuda(self) -> None:
        self.shell(
            f"{quoted(os.environ['ROUNDEL_TEST_NVCC'])} -std=c++17 examples/train_cuda.cu "
            "$(pkg-config --cflags --libs roundel) "
            "-Xlinker -rpath=$(pkg-config --variable=libdir roundel) -o on_gpu"
        )
        refusal = self.launch(2, "env CUDA_VISIBLE_DEVICES= ./on_gpu", status=1)
        self.assertRegex(refusal, r"error: cannot use CUDA: \w+")
        if "GPU 0" in self.shell("nvidia-smi -L || true"):
            self.assertRegex(self.launch(1, "./on_gpu"), r"(?m)^loss 0\.0000")


@unittest.skipUnless(os.environ["ROUNDEL_TEST_PROGRAMS"], "the trainer is not built")
class OwnModels(Installed):
    def compile(self, name: str) -> None:
        flags = ONE_LINER.replace("roundel", "roundel-train")
        self.shell(f"c++ -std=c++17 {WARNINGS} examples/{name}.cpp {flags} -o {name}")

    def accuracy(self, out: str) -> float:
        return json.loads((self.folder / out / "summary.json").read_text())["val_accuracy"]

    def test_a_model_trains_and_resumes_as_the_manual_shows_it(self) -> None:
        code = (EXAMPLES / "own_model.cpp").read_text().split("#include")[1]
        self.assertIn(code, (SOURCE / "docs/models.md").read_text())
        self.compile("own_model")
        flags = "--device cpu --sync-bn --dropout 0.2 --global-batch 64 --epochs 1 --out tiny"
        self.assertIn("model   tiny", self.launch(2, f"./own_model {flags} --steps 100"))
        self.assertIn(
            "resume  from step 100", self.launch(3, "./own_model --resume --out tiny --steps 300")
        )
        self.assertGreater(self.accuracy("tiny"), 0.7)

    def test_cmake(self) -> None:
        self.shell(f"cmake -G Ninja -S examples -B cmake -DCMAKE_PREFIX_PATH={quoted(self.prefix)}")
        self.shell("cmake --build cmake --target own_model")
        flags = "--device cpu --data synthetic --steps 1 --out by-cmake"
        self.assertIn("model   tiny", self.launch(1, f"cmake/own_model {flags}"))

    def test_a_data_set_can_draw_the_random_numbers_that_its_header_names(self) -> None:
        # SplitMix64's first output for the key 0 is 0xE220A8397B1DCDAF.
        (self.folder / "draw.cpp").write_text(
            "#include <roundel/train/dataset.hpp>\n"
            "int main() { return roundel::nn::random_uniform(0, 0) != 0xE220A8p-24F; }\n"
        )
        self.shell(
            f"c++ -std=c++17 {WARNINGS} draw.cpp $(pkg-config --cflags roundel-train) -o draw"
        )
        self.shell("./draw")

    def test_a_layer_and_a_data_set(self) -> None:
        self.compile("own_layer_and_data")
        self.launch(2, "./own_layer_and_data --device cpu --data rings --out rings-run")
        self.assertGreater(self.accuracy("rings-run"), 0.95)
        self.assertIn(b'"prelu.weight"', (self.folder / "rings-run/model.safetensors").read_bytes())
        self.assertIn(
            "elsewhere", self.launch(2, "./own_layer_and_data --data elsewhere", status=2)
        )


class WithLibtorch(Installed):
    """ROUNDEL_TEST_LIBTORCH may name the prefix of a current libtorch, to replace the system's."""

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        api = "include/torch/csrc/api/include"
        cls.compiler = f"c++ -std=c++17 {WARNINGS} -isystem /usr/{api}"
        cls.libraries = f"{ONE_LINER} -ltorch -ltorch_cpu -lc10"
        if other := os.environ.get("ROUNDEL_TEST_LIBTORCH"):
            cls.compiler = f"c++ -std=c++20 {WARNINGS} -isystem {other}/include"
            cls.compiler += f" -isystem {other}/{api}"
            cls.libraries += f" -L{other}/lib -Wl,-rpath,{other}/lib"
        cls.environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class LibtorchAdapter(WithLibtorch):
    def test_adapter(self) -> None:
        tests = quoted(SOURCE / "tests")
        self.shell(
            f"{self.compiler} -I{tests} {tests}/bindings/libtorch_test.cpp "
            f"{tests}/support/mpi_world.cpp {self.libraries} -lgtest -o adapter"
        )
        output = self.launch(3, "./adapter")
        print(output)
        self.assertIn("[  PASSED  ]", output)

    @unittest.skipUnless(os.environ["ROUNDEL_TEST_NVCC"], "there are no CUDA headers")
    def test_cuda_streams_compile(self) -> None:
        cuda = Path(os.environ["ROUNDEL_TEST_NVCC"]).resolve().parents[1] / "include"
        self.shell(
            f"echo '#include <roundel/libtorch/streams.hpp>' | {self.compiler} -x c++ "
            f"-fsyntax-only -MD -MF used $(pkg-config --cflags roundel) -idirafter {quoted(cuda)} "
            "-DROUNDEL_LIBTORCH_CUDA=1 -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE -"
        )
        self.assertIn("CUDAStream.h", (self.folder / "used").read_text())


class Autoencoder(WithLibtorch):
    PROSE = f"{quoted(SOURCE / 'LICENSE')} --max-length 12 --width 16"

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.shell(f"{cls.compiler} examples/autoencoder/*.cpp {cls.libraries} -o autoencoder")

    def weights(self, ranks: int, flags: str) -> array.array:
        self.launch(ranks, f"./autoencoder {self.PROSE} {flags} --save weights")
        return array.array("f", (self.folder / "weights").read_bytes())

    def read(self, text: bytes, flags: str = "", status: int = 0) -> str:
        (self.folder / "text").write_bytes(text)
        return self.launch(1, f"./autoencoder text --epochs 0 {flags}", status)

    def test_its_loss_falls(self) -> None:
        output = self.launch(2, f"./autoencoder {self.PROSE} --epochs 6 --global-batch 8")
        losses = [float(loss) for loss in re.findall(r"^epoch \d+ loss (\S+)", output, re.M)]
        self.assertEqual(len(losses), 6)
        self.assertLess(losses[-1], 0.8 * losses[0])
        self.assertRegex(output, r"throughput [\d.]+ words/s")

    def test_two_ranks_reach_the_weights_of_one(self) -> None:
        def distance(first: array.array, second: array.array) -> float:
            return max(abs(a - b) for a, b in zip(first, second, strict=True))

        untrained = self.weights(1, "--epochs 0")
        for flags in ("--epochs 1 --global-batch 7", "--epochs 1 --global-batch 7 --mix-lengths"):
            alone = self.weights(1, flags)
            self.assertGreater(distance(alone, untrained), 0.02)
            self.assertLess(distance(alone, self.weights(2, flags)), 1e-4)

    def test_it_reads_dialogue_and_prose(self) -> None:
        fields = "L1 +++$+++ u0 +++$+++ m0 +++$+++ ANN +++$+++ "
        dialogue = f"\ufeff{fields}It\u2019s 3.5 miles. No!\r\n{fields}it's far\r\n{fields}\r\n"
        self.assertIn("2 sentences, 5 words, vocabulary 5; skipped 1", self.read(dialogue.encode()))
        prose = b"A caf\xe9 that\nstays open\n\nA title\n"
        self.assertIn("2 sentences, 7 words", self.read(prose, "--wrapped"))

    def test_it_names_the_cause_of_bad_input(self) -> None:
        self.assertIn("UTF-16", self.read("two words".encode("utf-16"), status=2))
        self.assertIn("line 2 has 2 fields", self.read(b"two words\nu0 +++$+++ u1", status=2))
        self.assertIn("no sentence of 2 to 20 words", self.read(b"", status=2))
        self.assertIn("--width needs a whole number", self.read(b"", "--width 1.5", status=2))


if __name__ == "__main__":
    unittest.main()
