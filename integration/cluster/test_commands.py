"""The command line, what travels through the registry, and what a Pod may do."""

import contextlib
import http.server
import json
import os
import subprocess
import threading

import pytest
from harness import LAB, RANGECTL, TINY, eventually, rangectl, ranges, tiny
from node import kubectl, make_new, pods

pytestmark = pytest.mark.usefixtures("leaves_nothing")


def attempt(*args, **variables):
    return subprocess.run([RANGECTL, *args], env=os.environ | variables, capture_output=True, text=True, timeout=600)


@contextlib.contextmanager
def up(*args):
    """Gives the range's name, and what was said while it started."""
    result = attempt("up", *args)
    assert result.returncode == 0, result.stderr
    yield result.stdout.strip(), result.stderr
    rangectl("down", result.stdout.strip())


def sh(name, script, guest="h0"):
    return rangectl("exec", name, guest, "--user", "0", "--", "sh", "-ec", script).strip()


def write(folder, definition, name="range.yaml"):
    (folder / name).write_text(json.dumps(definition))
    return folder / name


def test_doctor():
    checks = {check["name"]: check["detail"] for check in json.loads(rangectl("doctor", "--json"))}
    assert "the namespace ranges" in checks["engine"]
    assert "no capabilities" in checks["jail"]


@pytest.mark.parametrize(
    ("variables", "says"),
    [
        ({"INSPECT_RANGES_HOST": "k8s:default"}, "bound to the role rangectl-user"),
        ({"KUBECONFIG": "/absent"}, "read the kubeconfig"),
    ],
)
def test_only_those_whom_rbac_admits_get_in(variables, says):
    for command in (["doctor"], ["ls"], ["up", LAB], ["exec", "lab", "web", "--", "true"]):
        result = attempt(*command, **variables)
        assert result.returncode != 0
        assert says in result.stdout + result.stderr


def test_a_range_is_one_pod_with_little_privilege(tmp_path):
    with up(LAB, "--name", "my_lab") as (name, _):
        (pod,) = pods()
        (engine,) = pod["spec"]["containers"]
        assert (ranges()[name]["status"], ranges()[name]["pod"]) == ("running", pod["metadata"]["name"])
        assert (engine["resources"]["requests"]["cpu"], engine["resources"]["requests"]["memory"]) == ("2", "2Gi")
        assert not engine["securityContext"].get("privileged")
        inside = "ls /run/secrets /var/run/secrets /dev/vda 2>/dev/null; tail -qn+2 /proc/net/tcp* /proc/net/udp*"
        assert " 0A " not in (found := kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", inside))
        assert "/" not in found

        assert "1 received" in sh(name, "ping -c1 10.91.10.10", "attacker")
        assert attempt("exec", name, "web", "--", "sh", "-c", "exit 7").returncode == 7
        assert rangectl("shell", name, input=b"whoami\n").strip() == "agent"
        (tmp_path / "file").write_bytes(content := os.urandom(5 << 20))
        rangectl("cp", tmp_path / "file", f"{name}:web:/file")
        rangectl("cp", f"{name}:web:/file", tmp_path / "back")
        assert (tmp_path / "back").read_bytes() == content
        rangectl("verify", name)
        assert "is taken" in attempt("up", LAB, "--name", name).stderr
        assert "kubectl exec" in attempt("ctr", "tasks", "ls").stderr
    for command in (["down", name], ["exec", name, "web", "--", "true"]):
        assert "there is no range" in attempt(*command).stderr


def test_what_is_built_once_reaches_a_new_node(tmp_path):
    recipe = tmp_path / "recipes/mark"
    recipe.mkdir(parents=True)
    (recipe / "recipe.yaml").write_text("entrypoint: run")
    (recipe / "run").write_text('#!/bin/sh\n"$IR_EXEC" -- sh -c "cat /proc/sys/kernel/random/uuid >/mark"\n')
    definition = tiny(name="built")._given()
    definition["hosts"][0]["provisioning"] = [{"recipe": "mark"}]
    path = write(tmp_path, definition)
    identity = "cat /mark"
    with up(path) as (name, said):
        assert "booting built once" in said
        first = sh(name, identity)
    with up(path) as (name, said):
        assert (said, sh(name, identity)) == ("", first)
    make_new()
    with up(path) as (name, said):
        assert "fetching checkpoints" in said
        assert "booting" not in said
        assert sh(name, identity) == first


def test_a_snapshot_outlasts_its_pod(tmp_path):
    with up(write(tmp_path, tiny()._given())) as (name, _):
        sh(name, "echo kept >/note; setsid sleep 1234 >/dev/null 2>&1 &")
        rangectl("snapshot", name, "taken")
        assert "already" in attempt("snapshot", name, "taken").stderr
    make_new()
    with up("--from", "taken") as (name, _):
        assert sh(name, "cat /note; ps | grep -c '[s]leep 1234'") == "kept\n1"
    rangectl("snapshots", "rm", "taken")


def test_a_dockerfile_is_built_and_a_bind_mount_brought(tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {TINY}\nRUN echo built >/built\n")
    (tmp_path / "data").write_text("bound\n")
    service = {"build": ".", "network_mode": "none", "volumes": ["./data:/data"]}
    with up(write(tmp_path, {"services": {"default": service}}, "compose.yaml")) as (name, _):
        assert sh(name, "cat /built /data", "default") == "built\nbound"


def test_a_ttl_ends_the_pod(tmp_path):
    rangectl("up", write(tmp_path, tiny()._given()), "--ttl", "1s")
    eventually(lambda: not ranges() and not pods())


def test_a_pod_that_cannot_be_scheduled_says_why(tmp_path):
    result = attempt("up", write(tmp_path, tiny(os.cpu_count() + 1)._given()), RANGECTL_SCHEDULE_S="2")
    assert result.returncode == 1
    assert result.stderr.count("Insufficient cpu") == 2, "while it waits, and when it gives up"


def test_a_quota_is_waited_for(tmp_path):
    kubectl("create", "quota", "none", "--hard=pods=1")
    try:
        eventually(lambda: kubectl("get", "quota", "none", "--output=jsonpath={.status.used.pods}"))
        path = write(tmp_path, tiny()._given())
        waiting = subprocess.Popen([RANGECTL, "up", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        assert any("exceeded quota" in line for line in waiting.stderr)
    finally:
        kubectl("delete", "quota", "none")
    rangectl("down", waiting.communicate()[0].strip())


def test_guests_reach_the_internet_and_not_the_cluster(tmp_path):
    internet, service, node = "198.51.100.7", "203.0.113.7", "10.88.0.1"
    for mock in (internet, service):
        subprocess.run(["ip", "address", "replace", mock, "dev", "lo"], check=True)
    with http.server.ThreadingHTTPServer(("", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        probe = (
            f"for to in {internet} {service} {node}; do "
            f"! echo GET / | timeout 3 nc $to {server.server_port} 2>&1 | grep -q 501 || echo $to; done"
        )
        with up(write(tmp_path, {"services": {"h0": {"image": TINY}}}, "compose.yaml")) as (name, _):
            assert sh(name, probe) == internet
            # The Pod itself is under no such rule, so the others were there to be reached.
            for to in (service, node):
                kubectl("exec", ranges()[name]["pod"], "--", "bash", "-c", f": </dev/tcp/{to}/{server.server_port}")
        server.shutdown()

    definition = tiny()._given()
    definition["networks"][0] |= {"cidr": "192.168.5.0/24", "mode": "nat", "egress": {"allow": ["10.88.0.1/32"]}}
    refused = attempt("up", write(tmp_path, definition), INSPECT_RANGES_UPLINK_NETWORK="default")
    assert "10.88.0.1/32 lies in 10.0.0.0/8" in refused.stderr
