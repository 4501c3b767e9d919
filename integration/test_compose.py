"""Docker tasks, unchanged: what is particular to rangectl, and faults that other sandboxes have shipped."""

import json
import shutil
import socket
import subprocess
import threading

import anyio
import pytest
from harness import ROOT, TINY, all_started, as_solver, busybox, evaluate, image, rangectl, succeeded
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.util import ComposeConfig, SandboxEnvironmentSpec, SandboxUnavailableError, sandbox
from inspect_rangectl import RangeConfig

pytestmark = pytest.mark.usefixtures("leaves_nothing")

SMALL = {"image": TINY, "mem_limit": "128m"}
SERVE = "echo $$ID >/tmp/index.html; exec httpd -f -h /tmp"


def project(folder, services, name="compose.yaml", **top):
    path = folder / name
    path.write_text(json.dumps({"services": {name: SMALL | keys for name, keys in services.items()}, **top}))
    return str(path)


async def sh(box, script):
    result = await box.exec(["sh", "-ec", script])
    assert result.success, result
    return result.stdout.strip()


def test_forty_samples_each_reach_only_their_own_server(tmp_path):
    async def body(state):
        assert await sh(sandbox(), "wget -qO- default") == str(state.sample_id)

    service = {"command": ["sh", "-c", SERVE], "environment": {"ID": "${SAMPLE_METADATA_MY_ID}"}}
    samples = [Sample(input="x", id=i, metadata={"my id": i}) for i in range(1, 41)]
    log = succeeded(evaluate(body, ("range", project(tmp_path, {"default": service})), samples, max_samples=40))
    assert len(log.samples) == 40


@pytest.mark.parametrize("checkpoint", [False, True])
def test_samples_share_a_flag_only_from_a_checkpoint_and_never_a_bind_mount(tmp_path, checkpoint):
    flags = set()

    async def body(state):
        flags.add(await sh(sandbox(), "cat /tmp/flag"))
        assert (
            await sh(sandbox(), "cat /mounted/file; echo changed >/mounted/file; stat -c %u:%a /mounted/file")
            == "as it was\n7:640"
        )

    (tmp_path / "folder").mkdir()
    file = tmp_path / "folder/file"
    file.write_text("as it was\n")
    file.chmod(0o640)
    shutil.chown(file, 7)
    services = {
        "default": {
            "command": "sh -c 'od -xN16 /dev/urandom >/tmp/flag; sleep 9999'",
            "volumes": ["./folder:/mounted"],
        },
        "once": {"command": "true"},
    }
    path = project(tmp_path, services, **{"x-range": {"checkpoint": checkpoint}})
    succeeded(evaluate(body, ("range", path), 2, max_samples=1))
    assert len(flags) == (1 if checkpoint else 2)
    assert file.read_text() == "as it was\n"


@pytest.mark.anyio
async def test_a_start_waits_out_a_grace_period_and_memory_kills_are_named(tmp_path, caplog):
    check = {"test": "test -e /tmp/well", "start_period": "30s", "interval": "1s", "timeout": "1s", "retries": 2}
    services = {
        "default": {"mem_limit": "256m", "command": "httpd -f -h /bin", "ports": ["80"]},
        # Later than its retries alone would allow.
        "slow": {"command": "sh -c 'sleep 4; touch /tmp/well; sleep 9999'", "healthcheck": check},
        "sick": {"healthcheck": {"test": "echo poorly; false", "interval": "0.1s", "retries": 1}},
        "greedy": {"init": True, "command": "sh -c 'mkfifo /tmp/go; cat /tmp/go; exec tail /dev/zero'"},
    }
    async with all_started(project(tmp_path, services)) as boxes:
        await sh(boxes["slow"], "test -e /tmp/well")
        assert "the service sick is unhealthy" in caplog.text
        assert "poorly" in caplog.text

        fill = ["dd", "if=/dev/zero", "of=/dev/null", "count=1"]
        assert (await boxes["default"].exec([*fill, "bs=1G"])).returncode == 137
        assert (await boxes["default"].exec([*fill, "bs=240M"])).success

        with pytest.raises(SandboxUnavailableError, match="lack of memory"):
            await boxes["greedy"].exec(["sh", "-c", "echo >/tmp/go; sleep 999"])
        with pytest.raises(SandboxUnavailableError, match="lack of memory"):
            await boxes["greedy"].read_file("/etc/hosts")
        assert "guest greedy: the guest has stopped: its init was killed for lack of memory" in caplog.text

        shell = (await boxes["slow"].connection()).command
        assert subprocess.check_output(shell, shell=True, input=b"ls /tmp") == b"well\n"
        [port] = (await boxes["default"].connection()).ports
        async with await anyio.connect_tcp("127.0.0.1", port.mappings[0].host_port) as stream:
            await stream.send(b"GET /absent HTTP/1.0\r\n\r\n")
            assert b" 404 " in await stream.receive()


@pytest.mark.parametrize(
    ("other", "until", "says"),
    [
        ({"command": "sh -c 'echo no luck; exit 1'"}, None, "  no luck"),
        ({"command": "false"}, "service_completed_successfully", "exited with status 1"),
        (
            {"healthcheck": {"test": "false", "interval": "0.1s"}},
            "service_healthy",
            "other, which never became healthy",
        ),
        ({}, "service_healthy", "other to be healthy, which has no health check"),
        ({}, "service_completed_successfully", "not ready after 5s"),
        ({"command": "absent"}, None, "absent: no such file"),
    ],
)
def test_a_service_that_fails_to_start_fails_the_sample(tmp_path, other, until, says):
    default = {"depends_on": {"other": {"condition": until}}} if until else {}
    path = project(tmp_path, {"default": default, "other": other})
    config = RangeConfig(source=path, compose_timeout=5 if "5s" in says else 900)
    assert says in evaluate(None, SandboxEnvironmentSpec("range", config)).error.message


def test_a_docker_tasks_file_is_used_at_every_level(tmp_path):
    async def body(state):
        assert await sh(sandbox(), "cat /marker") == state.input_text

    for name in ("task", "sample", "chosen", "typed"):
        marked = image(name, {**busybox(), "marker": name.encode()}, Cmd=["sleep", "9999"])
        rangectl("images", "import", "-", name, input=marked)
    own = project(tmp_path, {"default": {"image": "${SAMPLE_METADATA_IMAGE:-sample}"}}, "own-compose.yaml")
    typed = ComposeConfig(services={"default": SMALL | {"image": "typed", "x-local": True}})
    samples = [
        Sample(input="task"),
        Sample(input="sample", sandbox=("docker", own)),
        Sample(input="chosen", sandbox=("docker", own), metadata={"image": "chosen"}),
        Sample(input="typed", sandbox=SandboxEnvironmentSpec("docker", typed)),
    ]
    task = Task(samples, solver=as_solver(body), sandbox=("docker", project(tmp_path, {"default": {"image": "task"}})))
    succeeded(eval(task, model="mockllm/model", sandbox="range")[0])

    # An image that only one sample names is missed before any starts.
    absent = project(tmp_path, {"default": {"image": "${SAMPLE_METADATA_IMAGE}", "x-local": True}})
    log = evaluate(body, ("range", absent), [Sample(input=n, metadata={"image": n}) for n in ("task", "absent")])
    assert "there is no image absent" in log.error.message
    assert not log.samples


def test_prebuilt_images_are_looked_for_and_never_built(tmp_path):
    async def body(state):
        await sh(sandbox(), "true")

    def run(name):
        path = project(tmp_path, {"default": {"image": name, "build": "no-such-folder"}})
        return evaluate(body, ("range", path), sandbox_prebuilt=True)

    succeeded(run(TINY))
    assert "there is no image absent, and images are to be prebuilt" in run("absent").error.message


@pytest.mark.parametrize("isolated", [True, False])
def test_only_without_isolated_is_the_machine_in_reach(tmp_path, isolated):
    async def body(state):
        result = await sandbox().exec(["sh", "-c", f"for h in machine 192.168.9.1; do nc -w1 $h {port} & done; wait"])
        assert result.stdout == ("" if isolated else "hello" * 2)

    def greet():
        for _ in range(0 if isolated else 2):
            with server.accept()[0] as caller:
                caller.sendall(b"hello")

    # The machine is the tests' own namespace.
    subprocess.run(["ip", "address", "replace", "192.168.9.1/32", "dev", "lo"], check=True)
    with socket.create_server(("", 0)) as server:
        port = server.getsockname()[1]
        threading.Thread(target=greet, daemon=True).start()
        config = ComposeConfig(services={"default": SMALL | {"extra_hosts": ["machine:host-gateway"]}})
        spec = SandboxEnvironmentSpec("range", RangeConfig(source=config, isolated=isolated))
        assert read_eval_log(succeeded(evaluate(body, spec)).location).eval.sandbox.config == spec.config


@pytest.mark.catalog("debian-12")
def test_the_example():
    log = succeeded(eval(str(ROOT / "examples/compose/task.py"), model="mockllm/model", sandbox="range", limit=1)[0])
    assert log.results.scores[0].metrics["accuracy"].value == 1


@pytest.mark.catalog("rangectl-builder")
def test_with_no_file_there_is_a_machine_and_with_a_dockerfile_its_image(tmp_path, monkeypatch):
    async def body(state):
        seen.append(await sh(sandbox(), "whoami; pwd; ls /sys/class/net; ls /built || true"))

    seen = []
    monkeypatch.chdir(tmp_path)
    # The real one takes minutes to import, and has a test of its own.
    rangectl("images", "tag", TINY, "machine")
    small = {"vcpu": 1, "memory": 128}
    succeeded(evaluate(body, SandboxEnvironmentSpec("range", RangeConfig(**small))))
    succeeded(evaluate(body, SandboxEnvironmentSpec("range", RangeConfig(network=True, **small))))
    rangectl("images", "rm", "machine")
    (tmp_path / "Dockerfile").write_text(
        f"FROM {TINY}\nRUN echo me:x:5:5::/: >/etc/passwd\nWORKDIR /built\nCOPY . .\nUSER me\n"
    )
    succeeded(evaluate(body, "range"))
    assert seen == ["agent\n/home/agent\nlo", "agent\n/home/agent\neth0\nlo", "me\n/built\nlo\nDockerfile"]


@pytest.mark.anyio
async def test_a_copy_of_a_snapshot_has_the_same_sandboxes(tmp_path):
    async with all_started(project(tmp_path, {"Web": {}, "once": {"command": "true"}, "default": {}})) as boxes:
        await boxes["Web"].write_file("/kept", "yes")
        await boxes["Web"].snapshot("services")
    async with all_started(RangeConfig(from_snapshot="services")) as boxes:
        assert list(boxes) == ["default", "Web"]
        assert await boxes["Web"].read_file("/kept") == "yes"
    rangectl("snapshots", "rm", "services")
