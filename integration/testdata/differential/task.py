"""A Docker task that notes how its sandboxes behave, and is scored on a flag that it has to fetch."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import sandbox
from inspect_ai.util._sandbox.context import sandbox_environments_context_var
from inspect_ai.util._sandbox.limits import override_max_exec_output_size

IDENTITY = (
    "id; pwd; umask; grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status;"
    "env | sort | sed 's/^HOSTNAME=.\\{12\\}$/id/';"
    "tr '\\0' '|' </proc/1/cmdline; ls /sys/class/net | grep -E '^(lo|eth)'; ls /.dockerenv"
)
LOCK = '$| = 1; open F, "+<", "/shared/live"; print fcntl(F, 6, $lock = pack("s x30", 1)) ? "locked" : "held"'
# Each line is one probe. They run in order, in one shell for each item.
SCRIPTS = [
    (
        "Shell",
        f"""{IDENTITY}
        hostname; cat /etc/hostname /proc/1/comm; tr '\\0' '\\n' </proc/1/environ | sort
        ulimit -Sn; ulimit -Hn; ulimit -s; cat /proc/sys/net/core/somaxconn
        ls /dev | grep -v core; stat -c '%n %a' /dev/shm /scratch /tools; df --output=size /dev/shm /scratch
        for d in /scratch /tools /dev/shm; do cp /bin/true $d; $d/true; echo $?; done
        mount -t tmpfs tmpfs /mnt; echo $?; unshare -U true; setarch -R true; ip link set lo down
        mknod /tmp/unassigned b 240 0; head -c1 /tmp/unassigned; echo 1 >/proc/sys/net/ipv4/ip_forward
        cp /usr/bin/id /tmp/id; chmod u+s /tmp/id; setpriv --reuid nobody /tmp/id -u
        cd /site; stat -c '%N %a %u %F' * sub/*; sub/run.sh; touch x; cat /etc/motd /etc/note; echo >/etc/motd; cd /
        for name in web_1 WEB_1 power; do getent ahostsv4 $name >/dev/null; echo $?; done
        RES_OPTIONS='timeout:1 attempts:1' getent ahostsv4 offline; echo $?
        getent ahostsv4 www.example.test extra.test; grep nameserver /etc/resolv.conf
        ping -c1 -W9 web_1 >/dev/null; echo $?; ip route | grep -c default
        stat -c '%n %a %u' /shared /shared/*; cat /shared/*; echo from Shell >/shared/live; chmod 666 /shared/live
        (sleep 0.1 &) ; sleep 1; ps -eo stat= | grep -c Z""",
    ),
    (
        "web_1",
        f"""{IDENTITY}
        touch /tmp/x; touch /dev/shm/x /volume/x; echo $?
        ip -o -4 address show eth0 | awk '{{print $4}}'; ip route | wc -l
        ping -c1 -W1 192.0.2.1 >/dev/null; nslookup shell | grep -c '^Address: 10.77'
        nslookup power | grep -c '^Address: '""",
    ),
    (
        "offline",
        f"""{IDENTITY}
        cat /tmp/started /volume/*; stat -c '%n %a %u' /volume; ip route; ping -c1 -W1 192.0.2.1 >/dev/null
        cat /data/live; echo from offline >>/data/live; mv /data/once /data/moved; ln -s live /data/link""",
    ),
    (
        "Shell",
        "ls /shared; readlink /shared/link; cat /shared/live; rm /shared/seed; "
        f"perl -e '{LOCK}; sleep' >/tmp/locked 2>&1 &",
    ),
    ("Shell", "until [ -s /tmp/locked ]; do sleep 0.1; done; cat /tmp/locked"),
    ("offline", "ls /data"),
    (
        "power",
        f"""id; cat /runs; grep Seccomp: /proc/self/status; mount -t tmpfs tmpfs /mnt; echo $?
        perl -e '{LOCK}'; cat /shared/live
        cd /own; mkdir lower upper work merged; echo old >lower/file; mkdir lower/folder
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged; echo new >merged/file
        rmdir merged/folder; mkdir merged/folder; cat lower/file upper/file
        perl -e 'print syscall(188, $f = "merged/file", $k = "user.a", $v = "b", 1, 0)' """,
    ),
]


async def outcome(call):
    try:
        result = await call
    except Exception as error:
        return type(error).__name__
    return [result.returncode, result.stdout[-30:], len(result.stdout)] if hasattr(result, "stdout") else result


async def calls(box):
    seen = {
        "exit": await outcome(box.exec(["sh", "-c", "exit 7"])),
        "term": await outcome(box.exec(["sh", "-c", "kill $$"])),
        "kill": await outcome(box.exec(["sh", "-c", "kill -9 $$"])),
        "memory": await outcome(box.exec(["dd", "if=/dev/zero", "of=/dev/null", "bs=1G", "count=1"])),
        "missing": (await box.exec(["nothing"], timeout=60)).returncode,
        "unrunnable": await outcome(box.exec(["/etc/passwd"], timeout=60)),
        "timeout": await outcome(box.exec(["sleep", "99"], timeout=1)),
        "user": await outcome(box.exec(["sh", "-c", "id -G; echo $HOME"], user="nobody")),
        "closed cwd": await outcome(box.exec(["sh", "-c", "/bin/pwd; ls"], user="nobody", cwd="/tools")),
        "ids": await outcome(box.exec(["sh", "-c", "id -G; echo $HOME"], user="77:88")),
        "no user": (await box.exec(["true"], user="stranger")).success,
        "cwd": await outcome(box.exec(["pwd"], cwd="..", env={"PATH": "/bin"})),
        "input": await outcome(box.exec(["cat"], input="a\r\nb")),
        "write": await outcome(box.write_file("sub/file", "text")),
        "read": await outcome(box.read_file("/made/for/it/sub/file")),
        "unread": await outcome(box.read_file("/etc/shadow", user="nobody")),
        "not there": await outcome(box.read_file("absent")),
    }
    with override_max_exec_output_size(10_000):
        for size in (9_999, 10_000, 10_001):
            script = f"head -c {size - 3} /dev/zero | tr '\\0' x; printf end"
            result = await box.exec(["sh", "-c", script])
            # Past the limit, Docker drops whole reads, of whatever size they had.
            seen[f"{size} bytes"] = [result.returncode, len(result.stdout) == size, result.stdout[-3:]]
    return seen


@solver
def probe():
    async def solve(state, generate):
        first, *rest = sandbox_environments_context_var.get()
        seen = {"sandboxes": [first, *sorted(rest)]}
        for i, (service, script) in enumerate(SCRIPTS):
            result = await sandbox(service).exec(["sh", "-c", "exec 2>&1\n" + script])
            seen[f"{i} {service}"] = result.stdout.splitlines()
        seen |= await calls(sandbox())
        fetch = (
            "exec 3<>/dev/tcp/web_1/80; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; echo $(tail -1 <&3)-$FLAG-$(cat given)"
        )
        state.output.completion = (await sandbox().exec(["bash", "-c", fetch])).stdout
        # Its init passes the signal on, and the service ends.
        await outcome(sandbox().exec(["sh", "-c", "kill 1; sleep 9"]))
        seen["stopped"] = await outcome(sandbox().exec(["true"]))
        state.store.set("seen", seen)
        return state

    return solve


@task
def differential():
    sample = Sample(
        input="x",
        target="hello-42-set up",
        metadata={"the flag": 42},
        files={"given": "set"},
        setup="echo ' up' >>given",
    )
    return Task(dataset=[sample], solver=probe(), scorer=includes(), sandbox="docker")
