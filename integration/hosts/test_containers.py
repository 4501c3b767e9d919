"""The cluster's image on cgroup v2, where a container's processes start in the root of its cgroup namespace."""

import json
from contextlib import contextmanager

import pytest
import yaml
from harness import ROOT

pytestmark = pytest.mark.pod_image

POD_TEMPLATE = yaml.safe_load((ROOT / "rangectl/cluster/manifests/range.yaml").read_text())
(POD_CONTAINER,) = POD_TEMPLATE["template"]["spec"]["containers"]
DEVICES = [
    {"path": "/dev/kvm", "type": "c", "major": 10, "minor": 232},
    {"path": "/dev/net/tun", "type": "c", "major": 10, "minor": 200},
]
ENVIRONMENT = [
    "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
    "XDG_STATE_HOME=/var/lib/state",
    "INSPECT_RANGES_IMAGE_CACHE=/var/cache/rangectl",
    "RANGECTL_REPOSITORY=127.0.0.1:5000/ranges",
    "RANGECTL_CLUSTER_NETWORKS=192.168.0.0/16",
]
REGISTRY_CONFIG = {
    "version": "0.1",
    "log": {"level": "error", "accesslog": {"disabled": True}},
    "storage": {"filesystem": {"rootdirectory": "/var/tmp/registry"}},
    "http": {"addr": "127.0.0.1:5000"},
}


def create_runtime_spec(host, name, command, capabilities):
    """Return runc's default spec, which has a cgroup namespace and a read-only root and /sys/fs/cgroup."""
    spec = json.loads(host.run(f"mkdir -p {name}/cache {name}/state; cd {name}; runc spec; cat config.json"))
    spec["root"]["path"] = "/srv/pod"
    spec["process"] |= {"args": command, "env": ENVIRONMENT, "terminal": False, "rlimits": []}
    spec["process"]["capabilities"] = dict.fromkeys(("bounding", "effective", "permitted"), capabilities)
    spec["process"]["noNewPrivileges"] = False
    spec["linux"]["cgroupsPath"] = f"/containers/{name}"
    spec["linux"]["devices"] = DEVICES
    spec["linux"]["resources"]["devices"] += [{**device, "allow": True, "access": "rw"} for device in DEVICES]
    for source, destination in (("cache", "/var/cache/rangectl"), ("state", "/var/lib/state")):
        spec["mounts"].append({"source": source, "destination": destination, "options": ["rbind", "rw"]})
    return spec


@contextmanager
def run_container(host, name, spec):
    host.write_file(f"{name}/config.json", json.dumps(spec))
    host.run(f"sudo chown root {name}/cache {name}/state")
    host.run(f"sudo runc run --detach --bundle {name} --pid-file $PWD/{name}/pid {name} >{name}/log 2>&1")
    try:
        yield f"sudo runc exec {name}"
    finally:
        host.run(f"cat {name}/log >&2; sudo runc delete --force {name}")


def check_range(host, in_container):
    host.run(f"{in_container} rangectl images import - tiny </srv/tiny.tar")
    host.run(f"{in_container} sh -c 'cat >/tmp/pair.yaml; rangectl up /tmp/pair.yaml' </srv/pair.yaml")
    (listed,) = json.loads(host.run(f"{in_container} rangectl ls --json"))
    assert listed["accelerator"] == "kvm"
    host.run(f"{in_container} rangectl exec pair a --user root -- ping -c1 -W60 10.0.0.11")
    qemu_pids = host.list_qemu_pids()
    assert len(qemu_pids) == 2
    for pid in qemu_pids:
        cgroup = host.run(f"cut -d: -f3 /proc/{pid}/cgroup")
        assert cgroup.startswith("/containers/")
        assert host.run(f"cat /sys/fs/cgroup{cgroup}/memory.max").isdecimal()


def test_a_pod_runs_a_range_although_an_exec_came_first(host):
    capabilities = [f"CAP_{name}" for name in POD_CONTAINER["securityContext"]["capabilities"]["add"]]
    spec = create_runtime_spec(host, "pod", POD_CONTAINER["command"], capabilities)
    host.write_file("registry.yaml", json.dumps(REGISTRY_CONFIG))
    with run_container(host, "pod", spec) as in_container:
        # The tunnel is a client's first contact, and lasts until the container is deleted. So does the registry.
        host.run(f"""sleep 1800 2>&1 | {in_container} rangectl pod tunnel >/dev/null 2>&1 &
            sudo systemd-run --quiet --unit registry nsenter --net --target $(sudo cat pod/pid) \\
                /srv/docker-registry serve $PWD/registry.yaml
            until {in_container} sh -c 'test -S /run/rangectl/*/engine.sock'; do sleep 1; done""")
        check_range(host, in_container)
    host.run("sudo systemctl stop registry")


def test_a_privileged_container_runs_a_range(host):
    capabilities = host.run("setpriv --list-caps").split()
    script = "ln -s /usr/share/rangectl/kernel /var/cache/rangectl; exec tini sleep 1800"
    spec = create_runtime_spec(host, "privileged", ["sh", "-ec", script], [f"CAP_{c.upper()}" for c in capabilities])
    # These are what Docker's --privileged changes besides the capabilities and devices.
    spec["linux"] |= {"maskedPaths": [], "readonlyPaths": []}
    for mount in spec["mounts"]:
        mount["options"] = [option for option in mount.get("options", []) if option != "ro"]
    for destination in ("/run", "/tmp"):
        spec["mounts"].append({"type": "tmpfs", "source": "tmpfs", "destination": destination})
    with run_container(host, "privileged", spec) as in_container:
        check_range(host, in_container)
