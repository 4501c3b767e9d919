"""Builds the Go programs into the wheel."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Programs(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        self.folder = tempfile.TemporaryDirectory()
        subprocess.run(["make", "build", f"BIN={self.folder.name}"], cwd=self.root, check=True)
        for program in Path(self.folder.name).iterdir():
            build_data["force_include"][str(program)] = f"inspect_rangectl/bin/{program.name}"
        # The programs are linked statically, so any Linux will do.
        build_data.update(pure_python=False, tag="py3-none-manylinux_2_17_x86_64.musllinux_1_1_x86_64")
