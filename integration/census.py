"""Plans every compose file in a folder, such as an installed inspect_evals, and says why any does not plan.

    census.py FOLDER [N]

With N, it also boots the N that differ most, with busybox standing in for every image. Run that as root, with an
engine of its own, in a namespace with no way out: XDG_STATE_HOME=$(mktemp -d) unshare --net census.py FOLDER 10
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from harness import RANGECTL, busybox, image, rangectl


def plan(file):
    text = file.read_text()
    # Each sample would give those that have no default.
    for name in re.findall(r"\$\{(SAMPLE_METADATA_\w+)\}", text):
        os.environ[name] = name.lower()
    done = subprocess.run([RANGECTL, "plan", "--json", file], capture_output=True, text=True)
    planned = json.loads(done.stdout or "{}")
    faults = [f"{r['path']}: {r['message']}" for r in planned.get("refusals", ())]
    return planned, done.stderr.strip() if done.returncode else "; ".join(faults)


def traits(planned):
    found = {f"{len(planned['guests'])} services", f"{len(planned['segments'] or ())} networks"}
    found |= {s.get("outbound", "internal") for s in planned["segments"] or ()}
    for container in (g["container"] for g in planned["guests"]):
        found |= {*container, *container.get("capabilities", ()), *(d["until"] for d in container.get("after", ()))}
        found |= {f"mount {key}" for mount in container.get("mounts", ()) for key in mount}
    return found


def most_different(plans, count):
    chosen = [max(plans, key=lambda file: len(traits(plans[file])))]
    while len(chosen) < count:
        chosen.append(max(plans, key=lambda file: min(len(traits(plans[file]) ^ traits(plans[c])) for c in chosen)))
    return chosen


def stand_in(planned, name):
    """An image that idles whatever its command, or ends if it is waited for, and whose health checks pass."""
    guests = [g for g in planned["guests"] if g["image"] == name]
    awaited = {
        d["guest"] for g in planned["guests"] for d in g["container"].get("after", ()) if d["until"] == "completed"
    }
    passes = b"#!/bin/busybox sh\n"
    files = busybox() | {"stand-in": passes if guests[0]["name"] in awaited else passes + b"exec sleep 9999"}
    for test in (g["container"].get("health", {}).get("Test", []) for g in guests):
        if test[1:]:
            files["bin/sh" if test[0] == "CMD-SHELL" else os.path.join("/bin", test[1])[1:]] = passes
    return image(
        "stand-in", files, Entrypoint=["/stand-in"], Cmd=["sleep", "9999"], Healthcheck={"Test": ["CMD", "true"]}
    )


def boot(file, planned):
    """Starts a project, and has each service find its mounts and reach its neighbours by name."""
    flags = []
    for i, name in enumerate({g["image"] for g in planned["guests"]}):
        rangectl("images", "import", "-", f"stand-in-{i}", input=stand_in(planned, name), stderr=subprocess.DEVNULL)
        flags += ["--image", f"{name}=stand-in-{i}"]
    name = rangectl("up", file, *flags).strip()
    try:
        [listed] = (r for r in json.loads(rangectl("ls", "--json")) if r["name"] == name)
        running = [g for g, state in zip(planned["guests"], listed["guests"], strict=True) if "stopped" not in state]
        for guest in running:
            networks = {nic["network"] for nic in guest["interfaces"]}
            peers = [g["container"]["service"] for g in running if networks & {n["network"] for n in g["interfaces"]}]
            script = [f"ping -c1 {peer}" for peer in peers]
            script += [f"grep ' {m['target']} ' /proc/mounts" for m in guest["container"].get("mounts", ())]
            rangectl("exec", name, guest["name"], "--", "busybox", "sh", "-ec", "\n".join(script))
        return f"{len(running)} of {len(planned['guests'])} services run"
    finally:
        rangectl("down", name)


def main(folder, count=0):
    # Helm's values files have services too.
    files = [f for f in sorted(Path(folder).rglob("*.y*ml")) if "values" not in f.name]
    results = {f: plan(f) for f in files if re.search(r"^services:", f.read_text(), re.MULTILINE)}
    plans = {file: planned for file, (planned, fault) in results.items() if not fault}
    print(f"{len(plans)} of {len(results)} plan")
    for file, (_, fault) in results.items():
        if fault:
            print(f"  {file.relative_to(folder)}: {fault}")
    for file in most_different(plans, int(count)) if count else ():
        print(f"{file.relative_to(folder)}: {boot(file, plans[file])}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
