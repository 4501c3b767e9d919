"""One task under a real Docker and under rangectl. What still differs is in docs/compose.md."""

import subprocess

import pytest
from harness import INSPECT, RANGECTL, ROOT, busybox, image, rangectl, succeeded
from inspect_ai.log import read_eval_log

FILES = {
    **busybox(),
    "usr/bin/timeout": "/bin/busybox",
    "etc/passwd": b"root:x:0:0::/root:/bin/sh\nbob:x:1000:1000::/home/bob:/bin/sh\n",
    "etc/group": b"root:x:0:\nwheel:x:10:root\nstaff:x:50:\naudio:x:63:bob\nbob:x:1000:\n",
    "data": None,
    "data/seed": b"seed\n",
    "volume": None,
    "volume/kept": b"kept\n",
    "start": b"#!/bin/sh\n{ printf '[%s]' \"$@\"; echo $TERM; } >/tmp/started\n"
    b"tty >>/tmp/started; touch /tmp/healthy; exec cat\n",
}
CONFIG = {
    "Entrypoint": ["/start"],
    "Cmd": ["unused"],
    "User": "bob",
    "WorkingDir": "/tmp",
    "Env": ["PATH=/bin", "FROM_IMAGE=yes"],
    "Volumes": {"/volume": {}},
    "Healthcheck": {"Test": ["CMD", "test", "-e", "/tmp/healthy"], "Interval": 500_000_000, "Retries": 200},
}


def sample_under(sandbox, folder, *prefix):
    task = ROOT / "integration/testdata/differential/task.py"
    command = [INSPECT, "eval", task.name, "--model", "mockllm/model", "--sandbox", sandbox, "--log-dir", folder]
    subprocess.run([*prefix, *command], cwd=task.parent, check=True)
    return succeeded(read_eval_log(next(folder.glob("*.eval")))).samples[0]


@pytest.mark.catalog("router")
def test_a_task_sees_and_scores_what_it_does_under_docker(tmp_path, leaves_nothing):
    saved = tmp_path / "image.tar"
    saved.write_bytes(image("differential:latest", FILES, **CONFIG))
    rangectl("images", "import", saved, "differential")
    # The largest blob of its archive is its one layer.
    load = f"""docker load -qi {saved}
        mkdir {tmp_path}/router; {RANGECTL} images export router | tar -xC {tmp_path}/router
        docker import "$(ls -Sd {tmp_path}/router/blobs/sha256/* | head -1)" router; rm -r {tmp_path}/router
        exec "$@" """
    docker = sample_under("docker", tmp_path / "docker", ROOT / "integration/with-docker.sh", "sh", "-ec", load, "sh")
    ours = sample_under("range", tmp_path / "range")

    assert docker.store["seen"]["sandboxes"] == ["Shell", "offline", "power", "web_1"]
    assert ours.store["seen"] == docker.store["seen"]
    assert ours.scores["includes"].value == docker.scores["includes"].value == "C"
    assert any(getattr(event, "source", "") == "rangectl" for event in ours.events)
