"""Fills a folder with tiny stand-ins for the data that the manual's commands name."""

import json
import random
import struct
import sys
import zlib

from manual import SOURCE

sys.path.append(str(SOURCE / "tests/train/checkpoint"))
from jobs import write_dataset  # noqa: E402

CACHED_MODEL = "hub/models--HuggingFaceTB--SmolLM2-135M-Instruct"
CACHED_RESNET = "hub/models--timm--resnet18.a1_in1k"


def write_png(path, seed, side=32):
    def chunk(contents):
        return (
            struct.pack(">I", len(contents) - 4)
            + contents
            + zlib.crc32(contents).to_bytes(4, "big")
        )

    draw = random.Random(seed)
    rows = b"".join(b"\0" + draw.randbytes(3 * side) for _ in range(side))
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def write_idx(folder, count=32):
    folder.mkdir()
    pixels = random.Random(0).randbytes(count * 28 * 28)
    labels = bytes(index % 10 for index in range(count))
    for split in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, count, 28, 28) + pixels
        (folder / f"{split}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, count) + labels
        )


def write_dialogues(folder, count=40):
    def write(name, rows):
        (folder / name).write_text("".join(" +++$+++ ".join(row) + "\n" for row in rows))

    folder.mkdir()
    lines = [(f"L{n}", "u0", "m0", "ANN", f"Is it {n % 7}?") for n in range(2 * count)]
    write("movie_lines.txt", lines)
    pairs = [("u0", "u1", "m0", f"['L{2 * n}', 'L{2 * n + 1}']") for n in range(count)]
    write("movie_conversations.txt", pairs)


def write_language_model(folder):
    """A config and a tokenizer, from which `train` makes the model that the cache stands in for."""
    sizes = {"vocab_size": 96, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vocabulary = {chr(code): index for index, code in enumerate([*range(33, 127), 0x120, 0x10A])}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    tokenizer["pre_tokenizer"] = {"type": "ByteLevel", "add_prefix_space": False}
    tokenizer["decoder"] = {"type": "ByteLevel"}
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
    template += "{% if add_generation_prompt %}assistant:{% endif %}"
    (folder / "shape").mkdir()
    for name, contents in {
        "config.json": sizes | {"model_type": "llama", "num_attention_heads": 2},
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"chat_template": template},
    }.items():
        (folder / "shape" / name).write_text(json.dumps(contents))
    (folder / CACHED_MODEL / "refs").mkdir(parents=True)
    (folder / CACHED_MODEL / "refs/main").write_text("a")
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant")]
    (folder / "chats.jsonl").write_text(f"{json.dumps({'messages': turns})}\n" * 20)
    (folder / "input.txt").write_text("The end.\n" * 100)


def write_fine_tuning_files(folder):
    """The cached ResNet lacks its weights, which `train` writes."""
    (folder / CACHED_RESNET / "refs").mkdir(parents=True)
    (folder / CACHED_RESNET / "refs/main").write_text("a")
    snapshot = folder / CACHED_RESNET / "snapshots/a"
    snapshot.mkdir(parents=True)
    config = {"model_type": "resnet", "depths": [1], "hidden_sizes": [8], "image_size": 32}
    (snapshot / "config.json").write_text(json.dumps(config))
    names = [f"flowers/{kind}/{n}.png" for kind in ("daisy", "rose") for n in range(4)]
    for seed, name in enumerate(names):
        write_png(folder / name, seed)
    (folder / "flowers-test").symlink_to("flowers")
    for file, header, label in (("tags", "red,wet", "{},1"), ("ages", "age", "{}.5")):
        rows = [f"{name},{label.format(n % 2)}\n" for n, name in enumerate(names)]
        (folder / f"{file}.csv").write_text(f"file,{header}\n" + "".join(rows))


def fill(folder):
    write_fine_tuning_files(folder)
    write_language_model(folder)
    write_idx(folder / "fashion-mnist")
    write_dialogues(folder / "cornell")
    for seed, name in enumerate(("train", "test")):
        write_dataset(folder / f"{name}.safetensors", 32, seed)
    images = ["cat.jpg", "more-photos/dog.png"]  # The contents decide the format, not the name.
    for split in ("train", "val"):
        images += [f"photos/{split}/{pet}/{n}.png" for pet in ("cat", "dog") for n in range(2)]
    for seed, name in enumerate(images):
        write_png(folder / name, seed)
    (folder / "imagenet.txt").write_text("cat\ndog\n")
