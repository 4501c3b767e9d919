"""Real evals: the example, Inspect's tools, and every form of configuration."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from harness import INSPECT, LAB, ROOT, TINY, as_solver, evaluate, rangectl, ranges, succeeded, tiny
from inspect_ai import Task, eval, eval_retry, eval_set
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.tool import bash, bash_session, python, text_editor
from inspect_ai.util import (
    ComposeConfig,
    SandboxEnvironmentSpec,
    sandbox,
    sandbox_service,
)
from inspect_rangectl import RangeConfig, RangeSandboxEnvironment, RangeSpec

pytestmark = [pytest.mark.usefixtures("leaves_nothing"), pytest.mark.catalog("debian-12")]


def spec(config, name="range"):
    return SandboxEnvironmentSpec(name, config)


async def sh(script, **options):
    result = await sandbox().exec(["sh", "-ec", script], **options)
    assert result.success, result
    return result.stdout.strip()


def own_range():
    return ranges()[sandbox().as_type(RangeSandboxEnvironment).name]


@pytest.mark.parametrize(("args", "accuracy"), [([], 1.0), (["-T", "command=hostname", "-T", "samples=1"], 0.0)])
def test_the_example(tmp_path, args, accuracy):
    task = f"{ROOT}/examples/lab/task.py@scripted"
    subprocess.run([INSPECT, "eval", task, "--log-dir", tmp_path, *args], check=True, cwd=tmp_path)
    log = succeeded(read_eval_log(next(tmp_path.glob("*.eval"))))
    assert log.results.scores[0].metrics["accuracy"].value == accuracy
    records = [event.data for sample in log.samples for event in sample.events if event.event == "info"]
    assert len({record["range"] for record in records}) == len(log.samples) == (1 if args else 8)
    for record in records:
        assert record["source"] == LAB
        assert record["accelerator"] in ("kvm", "tcg")
        assert record["kernel"].endswith("-cloud-amd64")
        assert record["version"] == record["engine_version"] == rangectl("version").removeprefix("rangectl ").strip()
        assert record["images"]["web"].startswith("debian-12@sha256:")


def test_inspects_tools():
    async def body(state):
        assert (await bash()(command="whoami")).strip() == "agent"
        assert (await python()(code="print(6 * 7)")).strip() == "42"

        editor = text_editor()
        await editor(command="create", path="/home/agent/note", file_text="one\n")
        await editor(command="str_replace", path="/home/agent/note", old_str="one", new_str="two")
        assert await sandbox().read_file("note") == "two\n"

        session = bash_session()
        screen = await session(action="type_submit", input="x=$((40 + 2))")
        screen += await session(action="type_submit", input="echo is$x")
        for _ in range(20):
            if "is42" not in screen:
                screen += await session(action="read")
        assert "is42" in screen

        remote = await sandbox().exec_remote(["sh", "-c", "echo out; echo err >&2; exit 3"], stream=False)
        assert (remote.stdout, remote.stderr, remote.returncode) == ("out\n", "err\n", 3)

    succeeded(evaluate(body, ("range", LAB)))


def test_a_sandbox_service():
    client = "import sys; sys.path.append('/var/tmp/sandbox-services/sums'); from sums import call_sums as call\n"

    async def body(state):
        async def add(x, y):
            return x + y

        answers, serving = [], anyio.Event()
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: sandbox_service("sums", [add], lambda: bool(answers), sandbox(), started=serving))
            await serving.wait()
            answers.append(
                await sandbox().exec(["python3"], input=client + "print(call('add', x=40, y=2))", timeout=120)
            )
        assert answers[0].stdout == "42\n", answers[0]

    succeeded(evaluate(body, ("range", LAB)))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_files_setup_and_epochs(backend, monkeypatch):
    monkeypatch.setenv("INSPECT_ASYNC_BACKEND", backend)
    seen = []

    async def body(state):
        assert await sh("until nc localhost 8000; do sleep 0.1; done 2>/dev/null") == state.sample_id
        await sh("test ! -e /tmp/used; touch /tmp/used")
        with anyio.move_on_after(0.2) as scope:
            await sandbox().exec(["sleep", "100"])
        assert scope.cancelled_caught
        labels = own_range()["labels"]
        assert labels["inspect.run"]
        seen.append((labels["inspect.sample"], labels["inspect.epoch"]))

    setup = "#!/bin/sh\nnc -ll -p 8000 -e cat in/id &\n"
    samples = [Sample(id=name, input="x", files={"in/id": name}, setup=setup) for name in ("ant", "bee")]
    succeeded(evaluate(body, spec(tiny()), samples, epochs=2))
    assert sorted(seen) == [("ant", "1"), ("ant", "2"), ("bee", "1"), ("bee", "2")]


def test_only_the_foothold_is_a_sandbox():
    async def body(state):
        with pytest.raises(ValueError, match="Available environments: h0"):
            sandbox("h1")
        await sh("ping -c1 -W20 10.0.0.11", user="root")

    succeeded(evaluate(body, spec(tiny(2), "rangectl")))


def test_options(tmp_path):
    path = tmp_path / "definition.txt"
    path.write_text(json.dumps(tiny()._given()).replace(TINY, "placeholder"))
    options = {
        "vcpu": 2,
        "memory": "0.25G",
        "working_dir": "/work/here",
        "images": {"placeholder": TINY},
        "name_prefix": "mine",
        "labels": {"team": "red"},
        "delete_after": "1h",
    }
    (tmp_path / "options").write_text("\ufeff" + json.dumps({"source": path.name, "fresh_boot": True, **options}))
    boots = []

    async def body(state):
        await sandbox().write_file("relative", "")
        assert (
            await sh("nproc; ls $PWD/*; awk '/MemTotal/ {print int($2 / 100000)}' /proc/meminfo")
            == "2\n/work/here/relative\n3"
        )
        listed = own_range()
        assert listed["name"].startswith("mine-task-")
        assert listed["labels"]["team"] == "red"
        assert listed["expires"] > listed["created"]
        boots.append(await sh("grep stack /proc/1/maps", user="root"))

    succeeded(evaluate(body, spec(RangeConfig(source=path, **options)), 2))
    succeeded(evaluate(body, ("range", str(tmp_path / "options")), 2))
    assert boots[0] == boots[1], "clones of one init"
    assert boots[2] != boots[3], "an init for each"


TASK = """
from pathlib import Path
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox
from inspect_rangectl import RangeConfig, RangeSpec

@solver
def fails_once():
    async def solve(state, generate):
        assert (await sandbox().exec(["hostname"])).stdout == "h0\\n"
        marker = Path(__file__).with_suffix(".failed")
        if not marker.exists():
            marker.touch()
            raise RuntimeError("the first time")
        return state
    return solve

@task
def flaky():
    return Task(dataset=[Sample(input="x")], solver=fails_once(), sandbox={})
"""


@pytest.mark.parametrize(
    ("sandbox_text", "logged"),
    [
        ('"range"', lambda _: "range.yaml"),
        (
            'SandboxEnvironmentSpec("range", RangeConfig(source="range.yaml"))',
            lambda f: RangeConfig(source=f / "range.yaml"),
        ),
        (f'SandboxEnvironmentSpec("range", RangeSpec(**{tiny()._given()}))', lambda _: tiny()),
        (
            f'SandboxEnvironmentSpec("range", RangeConfig(source={tiny()._given()}))',
            lambda _: RangeConfig(source=tiny()),
        ),
    ],
    ids=["beside the task", "RangeConfig", "RangeSpec", "both"],
)
def test_configuration_comes_back_from_the_log_and_retries(tmp_path, monkeypatch, sandbox_text, logged):
    folder = tmp_path / "task"
    folder.mkdir()
    (folder / "range.yaml").write_text(json.dumps(tiny()._given()))
    (folder / "flaky.py").write_text(TASK.format(sandbox_text))
    monkeypatch.chdir(tmp_path)
    failed = read_eval_log(eval("task/flaky.py", model="mockllm/model")[0].location)
    assert "the first time" in failed.error.message
    config = failed.eval.sandbox.config
    assert (config, hash(config)) == (logged(folder), hash(logged(folder)))
    succeeded(eval_retry(failed.location)[0])


def test_a_networks_pcap_is_saved_beside_the_log():
    definition = tiny(2)._given()
    definition["networks"][0]["pcap"] = {"snaplen": 60, "filter": "icmp[icmptype] = icmp-echo"}

    async def body(state):
        await sh(f"ping -c{state.sample_id} -i0.1 -w60 10.0.0.11", user="root")

    for cleanup in (True, False):
        log = succeeded(evaluate(body, spec(RangeSpec(**definition)), 2, sandbox_cleanup=cleanup))
        fields = ["tshark", "-Tfields", "-eip.dst", "-eframe.cap_len", "-r"]
        paths = sorted(Path(log.location.removesuffix(".eval") + "-pcap").iterdir())
        assert [path.name[:13] for path in paths] == ["1-epoch1-net-", "2-epoch1-net-"]
        assert [subprocess.check_output([*fields, path]) for path in paths] == [b"10.0.0.11\t60\n" * n for n in (1, 2)]
    rangectl("down", "--all")


def test_a_solver_saves_its_sample_for_others_to_start_from():
    async def save(state):
        await sh("echo won >/dev/shm/prize")
        box = sandbox().as_type(RangeSandboxEnvironment)
        await box.snapshot("midway")
        with pytest.raises(ValueError, match="already"):
            await box.snapshot("midway")
        await sh("rm /dev/shm/prize")

    async def resume(state):
        await sh(f"echo {state.sample_id} >>/dev/shm/prize")
        assert await sandbox().read_file("/dev/shm/prize") == f"won\n{state.sample_id}\n"

    succeeded(evaluate(save, spec(tiny())))
    succeeded(evaluate(resume, spec(RangeConfig(from_snapshot="midway")), 3))
    rangectl("snapshots", "rm", "midway")


def test_eval_set(tmp_path):
    attempts = []

    async def body(state):
        attempts.append(own_range()["name"])
        assert len(attempts) > 1, "the first time"

    task = Task(name="set", dataset=[Sample(input="x")], solver=as_solver(body), sandbox=spec(tiny()))
    success, _ = eval_set(task, log_dir=str(tmp_path), model="mockllm/model", retry_attempts=2, retry_wait=0.01)
    assert success
    assert len(set(attempts)) == 2


@pytest.mark.parametrize(
    ("config", "variables", "says"),
    [
        (RangeConfig(source=tiny(), memory="1T"), {}, "this machine offers"),
        (RangeConfig(source=tiny(), memory="lots"), {}, "memory"),
        (RangeConfig(source=tiny(), vcpu=0, name_prefix="No Good"), {}, "(?s)name_prefix.*vcpu"),
        (RangeConfig(source=tiny(), images={TINY: "absent"}), {}, 'no image "absent"'),
        (RangeConfig(source=tiny(), delete_after=-1), {}, "not a length of time"),
        (RangeConfig(source=tiny(), network=True), {}, "network"),
        (RangeConfig(from_snapshot="s"), {}, 'there is no snapshot "s"'),
        (RangeConfig(from_snapshot="s", vcpu=2), {}, "has its own source"),
        (tiny(name="No Good"), {}, "invalid-name"),
        ("absent.yaml", {}, "absent.yaml"),
        (tiny(), {"INSPECT_RANGES_RETRY_EXEC_ATTEMPTS": "many"}, "INSPECT_RANGES_RETRY_EXEC_ATTEMPTS"),
        (tiny(), {"INSPECT_RANGES_MAX_SANDBOXES": "0"}, "INSPECT_RANGES_MAX_SANDBOXES"),
        (tiny(), {"INSPECT_RANGES_HOST": "uds:/nowhere"}, "rangectl setup"),
        (tiny(), {"RANGECTL_ACCEL": "fast"}, "RANGECTL_ACCEL"),
        (ComposeConfig(services={"web": {"image": TINY}}), {}, "no default service"),
        (ComposeConfig(services={"default": {"image": TINY, "network_mode": "host"}}), {}, "the machine's network"),
        (ComposeConfig(services={"default": {"image": "absent", "x-local": True}}), {}, "marked as local"),
    ],
)
def test_a_bad_configuration_stops_the_eval_before_any_sample(config, variables, says):
    async def body(state):
        pytest.fail("a sample ran")

    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        log = evaluate(body, spec(config))
    assert re.search(says, log.error.message)
    assert not log.samples


def test_ready_timeout_names_the_guest_and_the_stage():
    log = evaluate(None, spec(RangeConfig(source=LAB, fresh_boot=True, ready_timeout=0.05)))
    assert re.search(r"guest \w+: wait for its services: they had not started after 50ms", log.error.message)


def test_another_package_named_range_is_reported():
    script = (
        "from inspect_ai.util import SandboxEnvironment, sandboxenv\n"
        "sandboxenv(name='range')(type('Other', (SandboxEnvironment,), {'__module__': 'other_ranges'}))\n"
        "import inspect_rangectl._registry"
    )
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert 'other_ranges also provides the sandbox "range", and other_ranges gets that name' in said


def test_range_spec_is_generated_from_todays_schema():
    schema = subprocess.check_output([ROOT / "bin/rangectl", "schema"])
    generated = subprocess.check_output([sys.executable, "rangectl/provider/generate_spec.py"], input=schema, cwd=ROOT)
    assert generated == (ROOT / "rangectl/provider/inspect_rangectl/spec.py").read_bytes(), "run make generate"


def test_pip_installs_a_working_provider_from_a_git_url(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    tracked = subprocess.check_output(
        ["git", "-c", "safe.directory=*", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in filter(lambda name: os.path.lexists(ROOT / name), tracked.splitlines()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name, follow_symlinks=False)
    commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@test.invalid commit -qm test"
    subprocess.run(commit, shell=True, cwd=source, check=True)
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--target", target, f"git+file://{source}"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)
    shutil.copytree(ROOT / "examples/lab", tmp_path / "lab")

    # An engine of its own, so that every program comes from the package.
    env = os.environ | {"PYTHONPATH": str(target), "XDG_STATE_HOME": str(tmp_path), "RANGECTL_IDLE_S": "1"}
    script = (
        "import inspect_rangectl._program as p, inspect_ai; print(p.RANGECTL)\n"
        "log = inspect_ai.eval('lab/task.py@scripted', task_args={'samples': 1})[0]\n"
        "print(log.results.scores[0].metrics['accuracy'].value)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, cwd=tmp_path, text=True)
    assert printed.split() == [str(target / "inspect_rangectl/bin/rangectl"), "1.0"]
    assert subprocess.check_output([target / "bin/rangectl", "ls", "--json"], env=env, cwd=tmp_path) == b"[]\n"
