"""What the tests of language models share. meson.build names the programs in the environment."""

import json
import os
import random
import shlex
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

SIZES = {"vocab_size": 61, "hidden_size": 30, "intermediate_size": 22, "num_hidden_layers": 2}
GPT2 = {"model_type": "gpt2", "vocab_size": 61, "n_embd": 15, "n_head": 3, "n_layer": 2}
GPT2 |= {"n_positions": 75, "bos_token_id": 0, "eos_token_id": 0}
LLAMA = SIZES | {"model_type": "llama", "num_attention_heads": 3, "num_key_value_heads": 1}
LLAMA |= {"max_position_embeddings": 128}


def random_tokens(count, seed=0):
    return random.Random(seed).choices(range(SIZES["vocab_size"]), k=count)


def write_tokens(path, tokens):
    header = struct.pack("<256i", 20240520, 1, len(tokens), *[0] * 253)
    path.write_bytes(header + struct.pack(f"<{len(tokens)}H", *tokens))
    return path


class LanguageTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        self.variables = {"ROUNDEL_CACHE": str(self.folder / "cache"), "OMP_NUM_THREADS": "1"}

    def write_config(self, name, config):
        (self.folder / name).mkdir()
        (self.folder / name / "config.json").write_text(json.dumps(config))
        return self.folder / name

    def execute(self, command, status=0, text=None):
        finished = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=os.environ | self.variables,
            input=text,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        self.assertEqual(finished.returncode, status, finished.stdout + finished.stderr)
        return finished

    def launcher(self, ranks):
        return [*shlex.split(os.environ["ROUNDEL_TEST_MPIRUN"]), "-np", ranks]

    def train(self, ranks, flags, status=0, on_double=False):
        program = os.environ["ROUNDEL_TEST_DOUBLE_TRAIN" if on_double else "ROUNDEL_TEST_TRAIN"]
        device = "--device cuda --no-tf32" if on_double else "--device cpu --threads 1"
        command = [*self.launcher(ranks), program, *shlex.split(f"{device} {flags}")]
        if on_double:
            command = ["env", "-u", "CUDA_VISIBLE_DEVICES", *command]
        finished = self.execute(command, status)
        return finished.stdout + finished.stderr

    def tool(self, *arguments, launcher=(), **options):
        return self.execute([*launcher, os.environ["ROUNDEL_TEST_TOOL"], *arguments], **options)

    def summary(self, out):
        return json.loads((self.folder / out / "summary.json").read_text())

    def weights(self, path):
        """The tensors of a file of floats, by name."""
        contents = (self.folder / path).read_bytes()
        start = 8 + int.from_bytes(contents[:8], "little")
        header = json.loads(contents[8:start])
        values = memoryview(contents[start:])
        del header["__metadata__"]
        return {
            name: values[slice(*tensor["data_offsets"])].cast("f").tolist()
            for name, tensor in header.items()
        }
