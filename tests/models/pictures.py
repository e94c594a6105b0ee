"""Small folders of images, the same on every machine."""

import random
import struct
import zlib

TINTS = {"blue": (0, 0, 120), "green": (0, 120, 0), "red": (120, 0, 0)}


def write_pixels(path, width, pixels, orientation=None):
    """Writes RGB pixels as a PNG, with an EXIF orientation if one is given."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = [pixels[start : start + 3 * width] for start in range(0, len(pixels), 3 * width)]
    exif = struct.pack(">2sHIHHHIHHI", b"MM", 42, 8, 1, 0x112, 3, 1, orientation or 1, 0, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, len(rows), 8, 2, 0, 0, 0))
        + (chunk(b"eXIf", exif) if orientation else b"")
        + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
        + chunk(b"IEND", b"")
    )


def write_png(path, width, height, tint, seed):
    """Writes noise over a tint, so that another crop or size gives another score."""
    draw = random.Random(seed)
    pixels = bytes(base + int(128 * draw.random()) for base in tint * width * height)
    write_pixels(path, width, pixels)


def write_classes(folder, classes, count=2):
    """`classes` maps each folder's name to its colour.

    Only the blue images vary in size. So a set with them is framed as photographs, and one without
    them would by itself be framed as thumbnails.
    """
    for name, colour in classes.items():
        for index in range(count):
            side = 21 + index if colour == "blue" else 20
            seed = 10 * index + list(TINTS).index(colour)
            write_png(folder / name / f"{index}.png", side, 20, TINTS[colour], seed)


def colours(*names):
    return {name: name for name in names or TINTS}
