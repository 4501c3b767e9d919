import os
import shutil

import pytest
from emulated_host import EmulatedHost
from harness import ROOT, isolate_network
from host_image import (
    SUITES,
    extract_pod_image,
    get_emulator_root,
    get_host_image,
    get_python_tree,
    get_released_programs,
)
from payload import archive_kernel_cache, export_assets, format_range, write_tiny_image


def pytest_addoption(parser):
    parser.addoption("--distribution", choices=SUITES, default="debian-13", help="the emulated host's system")


@pytest.fixture(scope="session", autouse=True)
def engine():
    """Replace the other tests' engine: here it runs in an emulated host."""
    assert os.geteuid() == 0, "building a host needs root: run make test-kvm"


@pytest.fixture(scope="session")
def distribution(request):
    return request.config.getoption("--distribution")


@pytest.fixture(scope="session")
def installed_host(request, tmp_path_factory, distribution):
    """An offline host on which a new user has installed the wheel, run setup and imported the assets."""
    work_directory = tmp_path_factory.mktemp("host")
    payload = work_directory / "payload"
    shutil.copytree(get_python_tree(), payload, symlinks=True)
    shutil.copy(max(ROOT.glob("dist/*.whl"), key=os.path.getmtime), payload)
    shutil.copy(ROOT / "integration/hosts/task.py", payload)
    export_assets(payload / "assets", work_directory, "debian-12")
    write_tiny_image(payload)
    (payload / "pair.yaml").write_text(format_range("pair"))
    markers = {marker.name for test in request.session.items for marker in test.iter_markers()}
    if "pod_image" in markers:
        extract_pod_image(payload / "pod")
        shutil.copy(ROOT / ".tools/peers/bin/docker-registry", payload)
    if "released_programs" in markers:
        shutil.copytree(get_released_programs(), payload / "released")
        archive_kernel_cache(payload / "cache.tar", "posix")
    emulator_root, image_directory = get_emulator_root(), get_host_image(distribution)
    isolate_network()

    with EmulatedHost(emulator_root, image_directory, payload, work_directory) as host:
        host.run("sudo chown -R tester /srv/venv; /srv/venv/bin/pip install --quiet --no-index /srv/*.whl")
        host.run("sudo /srv/venv/bin/rangectl setup")
        host.log_in()
        host.run("sudo rangectl assets import /srv/assets")
        host.run("rangectl images import /srv/tiny.tar tiny")
        yield host


@pytest.fixture
def host(installed_host):
    """The installed host. No QEMU may be left on it once the user's ranges are removed."""
    yield installed_host
    installed_host.run("rangectl down --all")
    assert installed_host.list_qemu_pids() == []
