"""The rows that tools/benchmark prints: which way each ratio points, and how losses show."""

import runpy
import unittest
from pathlib import Path

TABLE = runpy.run_path(str(Path(__file__).parents[2] / "tools/peers/table.py"))


def cells(unit, pairs, **target):
    turns = [TABLE["Comparison"]("w", unit, a, "Peer", b, **target) for a, b in pairs]
    return [cell.strip() for cell in TABLE["row"]("p", turns).split("|")[3:-1]]


class Rows(unittest.TestCase):
    def test_ratios_are_taken_within_a_turn(self):
        self.assertEqual(
            cells("ms", [(1, 4), (2, 4), (4, 20)], least=2.5),
            [
                "2.00 ms (1.00 to 4.00)",
                "Peer: 4.00 ms (4.00 to 20.0)",
                "4.00x as fast (2.00 to 5.00)",
                "2.5x",
                "met",
            ],
        )

    def test_misses_and_losses_are_marked(self):
        self.assertEqual(cells("samples/s", [(11, 10)], least=1.25)[-1], "**missed**")
        self.assertEqual(cells("samples/s", [(9, 10)])[-1], "**slower**")
        self.assertEqual(cells("MiB", [(11, 10)], reading="as much")[-1], "**larger**")
        too_high = cells("samples/s", [(12, 10)], least=85, most=115, reading="%")
        self.assertEqual(too_high[2:], ["120%", "85% to 115%", "**missed**"])


if __name__ == "__main__":
    unittest.main()
