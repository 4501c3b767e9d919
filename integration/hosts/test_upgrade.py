"""What release 0.1.0 started and saved under KVM, where its guests had other devices."""

import re

import pytest
from test_ranges import CREATE_STATE, EXPECTED_STATE, PING_PEER, READ_STATE

ENVIRONMENT = "XDG_STATE_HOME=/var/tmp/upgrade INSPECT_RANGES_IMAGE_CACHE=/var/tmp/upgrade/cache RANGECTL_IDLE_S=900"
RELEASED = f"sudo {ENVIRONMENT} /srv/released/rangectl"
CURRENT = f"sudo {ENVIRONMENT} rangectl"


@pytest.mark.released_programs
def test_a_released_engine_is_refused_and_its_range_and_snapshot_resume(host):
    host.run(f"""sudo mkdir -p /var/tmp/upgrade/cache; sudo tar -xf /srv/cache.tar -C /var/tmp/upgrade/cache
        sudo cp /usr/local/lib/rangectl/containerd /srv/released
        {RELEASED} images import /srv/tiny.tar tiny
        {RELEASED} up /srv/pair.yaml --cold
        {RELEASED} exec pair a --user root -- sh -c '{CREATE_STATE}'
        {RELEASED} snapshot pair released""")

    refusal = host.run_unchecked(f"{CURRENT} ls")
    assert refusal.returncode == 1
    (engine_pid,) = re.findall(r'"kill (\d+)"', refusal.stderr)
    host.run(f"sudo kill {engine_pid}; tail --pid {engine_pid} -f /dev/null")

    def read_state(name):
        return host.run(f"{CURRENT} exec {name} a --user root -- sh -ec '{PING_PEER} >&2; {READ_STATE}'")

    assert read_state("pair") == EXPECTED_STATE
    # A running eval keeps its client through an upgrade of the engine.
    host.run(f"{RELEASED} down pair")
    host.run(f"{CURRENT} up --from released --name copy")
    assert read_state("copy") == EXPECTED_STATE
    # The copy still has the released devices, and so must its own snapshot.
    host.run(f"{CURRENT} snapshot copy second; {CURRENT} up --from second --name second")
    assert read_state("second") == EXPECTED_STATE
    host.run(f"{CURRENT} down --all")
