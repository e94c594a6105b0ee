"""Fills a folder with tiny stand-ins for the data that the manual's commands name."""

import random
import struct
import sys
import zlib

from manual import SOURCE

sys.path.append(str(SOURCE / "tests/train/checkpoint"))
from jobs import write_dataset  # noqa: E402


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


def fill(folder):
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
