"""Writes the image of each Pod's first container, which only holds its namespaces."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from harness import busybox, image

script = "trap exit TERM; sleep 1000000 & wait"
sys.stdout.buffer.write(image("test.invalid/pause:latest", busybox(), Cmd=["/bin/sh", "-c", script]))
