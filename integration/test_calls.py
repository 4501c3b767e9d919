"""What exec, read_file and write_file promise beyond Inspect's own checks."""

import errno
import hashlib
import random
import subprocess

import anyio
import pytest
from harness import LAB, started
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
)

pytestmark = [pytest.mark.anyio, pytest.mark.catalog("debian-12")]


@pytest.fixture(scope="module")
async def box(anyio_backend):
    async with started(LAB) as sandbox:
        yield sandbox


async def sh(box, script, **options):
    result = await box.exec(["sh", "-ec", script], **options)
    assert result.success, result
    return result.stdout


async def test_timeout_stops_every_descendant_and_keeps_the_output(box):
    ticks = "while :; do echo . >>{}; sleep 0.1; done"
    script = f"echo out; echo err >&2; setsid sh -c '{ticks.format('child')}' & {ticks.format('parent')}"
    with pytest.raises(TimeoutError) as caught:
        await box.exec(["sh", "-c", script], timeout=4)
    assert caught.value.truncated_output == "out\nerr\n"
    assert caught.value.reason == "command"
    before, after = (await sh(box, "cat parent child | wc -c; sleep 1; cat parent child | wc -c")).split()
    assert before == after != "0"


@pytest.mark.parametrize("size", [9_999, 10_000, 10_001, 3_000_000])
async def test_output_over_the_limit_keeps_its_end(box, size):
    with override_sandbox_output_limit(10_000, "exec"):
        result = await box.exec(["sh", "-c", f"head -c {size - 3} /dev/zero | tr '\\0' x; printf END; exit 5"])
    assert result.stdout == "x" * (min(size, 10_000) - 3) + "END"
    assert result.returncode == 5


async def test_each_call_has_the_limit_of_its_own_context(box):
    sizes = {}

    async def call(name):
        sizes[name] = len(await sh(box, "head -c 15M /dev/zero"))

    async with anyio.create_task_group() as group:
        group.start_soon(call, "usual")
        with override_sandbox_output_limit(20 << 20):
            await call("raised")
    assert sizes == {"usual": 10 << 20, "raised": 15 << 20}


async def test_written_files_are_whole_at_once(box):
    rng = random.Random(1)
    contents = [rng.randbytes(round((5 << 20) ** (i / 199))) for i in range(200)]
    eight = anyio.CapacityLimiter(8)
    sums = {}

    async def write(i):
        async with eight:
            await box.write_file(f"many/{i}", contents[i])
            sums[i] = (await box.exec(["md5sum", f"many/{i}"])).stdout.split()[0]

    async with anyio.create_task_group() as group:
        for i in range(200):
            group.start_soon(write, i)
    assert sums == {i: hashlib.md5(content).hexdigest() for i, content in enumerate(contents)}


async def test_background_process_outlives_its_command(box):
    pid = await sh(box, "nohup sleep 300 & echo $!", timeout=60)
    await sh(box, f"kill -0 {pid}")


async def test_output_that_trails_its_command_is_kept(box):
    assert await sh(box, "mkfifo ready; (echo >ready; echo late) & read line <ready") == "late\n"


async def test_running_out_of_memory_kills_only_the_command(box):
    assert (await box.exec(["dd", "if=/dev/zero", "of=/dev/null", "bs=1100M", "count=1"])).returncode == 137
    assert await sh(box, "echo alive") == "alive\n"


async def test_cancellation_kills_the_command(box):
    async with anyio.create_task_group() as group:
        group.start_soon(box.exec, ["sleep", "7003"])
        await sh(box, "until pgrep -fx 'sleep 7003'; do sleep 0.1; done", timeout=60)
        group.cancel_scope.cancel()
    await sh(box, "while pgrep -fx 'sleep 7003'; do sleep 0.1; done", timeout=60)


async def test_a_slow_command_holds_up_no_other(box):
    """Each of 32 commands ends only once all have started."""
    await sh(box, "mkdir crowd")
    async with anyio.create_task_group() as group:
        for i in range(32):
            script = f"touch {i}; set -- *; until [ $# = 32 ]; do sleep 1; set -- *; done"
            group.start_soon(lambda script=script: sh(box, script, cwd="crowd", timeout=120))


async def test_identity(box):
    show = "echo $(id -u) $HOME $USER $LOGNAME $SHELL $PWD ${PATH%%:*}"
    assert await sh(box, show) == "1000 /home/agent agent agent /bin/bash /home/agent /usr/local/bin\n"
    assert await sh(box, show, user="root") == "0 /root root root /bin/bash /home/agent /usr/local/sbin\n"
    assert await sh(box, 'echo "[$HOME]" $(id -g)', user="1000:4", env={"HOME": ""}) == "[] 4\n"
    await sh(box, "usermod -aG adm agent", user="root")
    assert await sh(box, "id -Gn") == "agent adm\n"


async def test_commands_inherit_none_of_the_agents_tuning(box):
    script = "grep -E '^Sig(Ign|Blk)' /proc/self/status | cut -f2; cat /proc/self/timerslack_ns"

    async def check():
        assert (await sh(box, script)).split() == ["0" * 16, "0" * 16, "50000"]

    async with anyio.create_task_group() as group:  # so that they start from several threads
        for _ in range(16):
            group.start_soon(check)


async def test_a_command_that_ends_at_once_keeps_both_streams_and_its_status(box):
    for _ in range(20):
        result = await box.exec(["sh", "-c", "echo out; echo err >&2; exit 3"])
        assert (result.stdout, result.stderr, result.returncode) == ("out\n", "err\n", 3)


async def test_program_is_found_on_the_callers_path(box):
    await box.write_file("tools/hello", "#!/bin/sh\necho hello")
    await sh(box, "chmod +x tools/hello")
    assert (await box.exec(["hello"], env={"PATH": "/home/agent/tools"})).stdout == "hello\n"


@pytest.mark.parametrize(
    ("call", "code", "says"),
    [
        ({"cmd": ["nothing"]}, 127, "nothing"),
        ({"cmd": []}, 127, "no command"),
        ({"cmd": ["true"], "cwd": "absent"}, 126, "/home/agent/absent"),
        ({"cmd": ["true"], "cwd": "/root"}, 126, "directory /root"),
        ({"cmd": ["true"], "user": "nemo"}, 126, "nemo"),
        ({"cmd": ["true", "x" * 200_000]}, 126, "argument list too long"),
        ({"cmd": ["true", *["x" * 100_000] * 50]}, 126, "argument list too long"),
    ],
)
async def test_command_that_cannot_start_is_a_result(box, call, code, says):
    result = await box.exec(**call)
    assert (result.success, result.returncode) == (False, code)
    assert says in result.stderr


async def test_null_bytes_are_the_error_that_inspect_shows_the_model(box):
    for call in (box.exec(["echo", "a\0b"]), box.exec(["true"], env={"A": "\0"}), box.read_file("a\0b")):
        with pytest.raises(ValueError, match="embedded null byte"):
            await call


async def test_text_is_decoded_as_inspect_expects(box):
    assert await sh(box, r"printf 'a\377\r\n'") == "a\ufffd\r\n"
    await box.write_file("text", b"a\r\n")
    assert await box.read_file("text") == "a\r\n"
    await box.write_file("text", b"\xff")
    with pytest.raises(UnicodeDecodeError):
        await box.read_file("text")


async def test_writing_goes_through_an_existing_file(box):
    await sh(box, "echo old >real; chmod 640 real; ln real hard; ln -s real soft")
    await box.write_file("soft", "new", user="root")
    assert await sh(box, "stat -c '%U %a %h' real; readlink soft; cat hard") == "agent 640 2\nreal\nnew"


@pytest.mark.parametrize(
    ("path", "kind", "number"),
    [
        ("absent/file", FileNotFoundError, errno.ENOENT),
        ("/etc/shadow", PermissionError, errno.EACCES),
        ("/etc", IsADirectoryError, errno.EISDIR),
        ("/etc/passwd/file", NotADirectoryError, errno.ENOTDIR),
        ("/dev/zero", OSError, errno.EINVAL),
        ("/run/initctl", PermissionError, errno.EACCES),
    ],
)
async def test_errors_of_reading(box, path, kind, number):
    with pytest.raises(kind) as caught:
        await box.read_file(path)
    assert (caught.value.errno, caught.value.filename) == (number, path)


async def test_pipes_fail_at_once(box):
    await sh(box, "mkfifo pipe")
    with pytest.raises(OSError, match="Invalid argument"):
        await box.read_file("pipe")
    with pytest.raises(OSError, match="No such device"):
        await box.write_file("pipe", "text")


async def test_file_user_must_exist(box):
    for user in ("nemo", ""):
        with pytest.raises(SandboxUserUnsupportedError):
            await box.write_file("x", "x", user=user)


async def test_read_limit_is_exact_and_holds_for_files_with_no_size(box):
    await box.write_file("hundred", "x" * 100)
    with override_sandbox_output_limit(100, "read_file"):
        assert len(await box.read_file("hundred")) == 100
        with pytest.raises(OutputLimitExceededError):
            await box.read_file("/proc/cpuinfo")


async def test_connection_opens_a_shell_from_any_environment(box):
    for user in (None, "root"):
        command = (await box.connection(user=user)).command
        shell = subprocess.run(command, shell=True, env={}, input="whoami; hostname", text=True, capture_output=True)
        assert shell.stdout == f"{user or 'agent'}\nattacker\n", shell.stderr
