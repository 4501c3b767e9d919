"""The `rangectl` program that comes with this package."""

import os
import sys

RANGECTL = os.path.realpath(os.path.join(os.path.dirname(__file__), "bin", "rangectl"))


def main() -> None:
    os.execv(RANGECTL, [RANGECTL, *sys.argv[1:]])
