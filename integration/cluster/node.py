"""The cluster, as its administrator sees it."""

import json
import os
import shutil
import subprocess
from pathlib import Path


def folder():
    return Path(os.environ["CLUSTER"])


def kubectl(*args, **options):
    command = ["kubectl", "--kubeconfig", folder() / "admin.conf", "--namespace", "ranges", *args]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def pods():
    return json.loads(kubectl("get", "pods", "--selector=rangectl/role=range", "--output=json"))["items"]


def pid(program):
    return int((folder() / f"{program}.pid").read_text())


def make_new():
    """Empty the node's cache, so that it has only what a node that has just joined would."""
    for entry in (folder() / "node/var/cache/rangectl").iterdir():
        entry.unlink() if entry.is_symlink() else shutil.rmtree(entry)
