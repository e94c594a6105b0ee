"""Compares `roundel tokenize` with Hugging Face's tokenizers.

Usage: tokenizers_test.py ROUNDEL SHARED_DATA
"""

import array
import json
import random
import struct
import subprocess
import sys
import tempfile
import unicodedata
import unittest
from pathlib import Path

try:
    from huggingface_hub import try_to_load_from_cache
    from tokenizers import Tokenizer
except ImportError:
    sys.exit(77)

ROUNDEL, SHARED_DATA = sys.argv[1], Path(sys.argv[2])
GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = {name: try_to_load_from_cache(name, "tokenizer.json") for name in (GPT2, SMOLLM2)}
if not all(isinstance(path, str) for path in FILES.values()):
    sys.exit(77)

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ADDED_TOKENS = {
    "<l>": "lstrip",
    "<r>": "rstrip",
    "word": "single_word",
    "e\u0301e\u0301": "normalized",
    "<r>>": "special",
}


def random_documents(seed, count):
    """Draws on Unicode 3.2, because the two sides' tables may differ on newer characters."""
    generator = random.Random(seed)
    assigned = [
        chr(code)
        for code in range(1, 0x30000)
        if unicodedata.ucd_3_2_0.category(chr(code)) not in {"Cn", "Cs"}
    ]
    pools = [
        assigned,
        assigned[:6000],
        [chr(code) for code in range(1, 256)],
        [character for character in assigned if unicodedata.category(character)[0] in "MN"],
        list(" \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff"),
        [" ", "  ", "\n", "\n\n", "the", "ing", "1", "2024", "'s", "'LL", "'\u017f", ".", "_"],
        ["<|endoftext|>", "<|im_end|>", "<|im_", "\xe9\xe9", "\U0001f600", *ADDED_TOKENS],
    ]
    return [
        "".join(generator.choice(generator.choice(pools)) for _ in range(generator.randrange(60)))
        for _ in range(count)
    ]


def variant(pattern, nfc, ignore_merges, first_added_id=None):
    """Gives GPT-2's vocabulary the options of a later model."""
    description = json.loads(Path(FILES[GPT2]).read_text("utf-8"))
    description["normalizer"] = {"type": "NFC"} if nfc else None
    split = {"pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    byte_level = {"add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    description["pre_tokenizer"] = {
        "type": "Sequence",
        "pretokenizers": [{"type": "Split", **split}, {"type": "ByteLevel", **byte_level}],
    }
    model = description["model"]
    model["type"], model["ignore_merges"] = "BPE", ignore_merges
    # Without the last merges, some words are reached only through ignore_merges.
    pairs = [entry.split(" ") if isinstance(entry, str) else entry for entry in model["merges"]]
    model["merges"] = pairs[:10000]
    vocabulary = model["vocab"]
    vocabulary |= {f"unused{id_}": id_ for id_ in range(len(vocabulary), first_added_id or 0)}
    next_id = len(vocabulary)
    for content, option in ADDED_TOKENS.items():
        options = {name: name == option for name in ADDED_TOKENS.values()}
        token_id = vocabulary.get(content, next_id)
        next_id += token_id == next_id
        description["added_tokens"].append({"id": token_id, "content": content, **options})
    return description


class TokenizersTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.out = self.folder / "out.bin"

    def run_tokenize(self, *words):
        command = [ROUNDEL, "tokenize", *map(str, words), "--out", str(self.out)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def compare(self, model, files, documents, *flags):
        result = self.run_tokenize(model, *files, "--force", *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        reference = Tokenizer.from_file(FILES.get(model) or str(model / "tokenizer.json"))
        is_wide = reference.get_vocab_size() > 65536
        content = self.out.read_bytes()
        ours = array.array("I" if is_wide else "H", content[1024:]).tolist()
        header = (20240801, 7) if is_wide else (20240520, 1)
        self.assertEqual(struct.unpack("3i", content[:12]), (*header, len(ours)))
        eos = reference.token_to_id("<|im_end|>" if model == SMOLLM2 else "<|endoftext|>")
        start = 0
        encodings = reference.encode_batch_fast(documents, add_special_tokens=False)
        for document, encoding in zip(documents, encodings, strict=True):
            expected = [*encoding.ids, eos]
            self.assertTrue(ours[start : start + len(expected)] == expected, ascii(document[:300]))
            start += len(expected)
        self.assertEqual(start, len(ours))

    def compare_on_random_text(self, model):
        documents = random_documents(seed=14, count=2000)
        lines = self.folder / "random.jsonl"
        lines.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
        # This file is long enough to be tokenized in pieces.
        whole = "".join(documents * 2).replace("\r", "")
        text = self.folder / "random.txt"
        text.write_text(whole, "utf-8-sig")  # The text may itself start with U+FEFF.
        self.compare(model, [lines, text], [*documents, whole])

    def compare_variant(self, description):
        (self.folder / "tokenizer.json").write_text(json.dumps(description))
        self.compare_on_random_text(self.folder)

    def test_shared_text(self):
        files = sorted(SHARED_DATA.rglob("*.txt"))
        if not files:
            self.skipTest("there is no ../shared/data")
        # Any bytes are valid Latin-1, and the dialogues need not be UTF-8.
        documents = [file.read_text("latin1") for file in files]
        for model in FILES:
            self.compare(model, files, documents, "--encoding", "latin1")

    def test_random_unicode(self):
        for model in FILES:
            self.compare_on_random_text(model)

    def test_llama3_style(self):
        self.compare_variant(variant(LLAMA3_PATTERN, False, True, first_added_id=65536))

    def test_qwen2_style(self):
        self.compare_variant(variant(LLAMA3_PATTERN.replace("{1,3}", ""), True, False))

    def test_a_failure_keeps_the_old_file(self):
        self.out.write_text("old")
        lines = self.folder / "bad.jsonl"
        lines.write_text('{"text": "a"}\n{"text"\n')
        for flags, cause in [([], "--force"), (["--force"], "bad.jsonl: line 2")]:
            result = self.run_tokenize(GPT2, lines, *flags)
            self.assertEqual(result.returncode, 2)
            self.assertIn(cause, result.stderr)
        self.assertEqual(self.out.read_text(), "old")
        self.assertEqual(set(self.folder.iterdir()), {self.out, lines})


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
