"""Times the shop example, and snapshots of it. bench.py runs it."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
from common import RANGECTL, ROOT, cut_off, is_cut_off, own_engine, rangectl, report, timed, timings
from inspect_rangectl import RangeSandboxEnvironment as Provider

# The program itself, since the psql on the PATH is a Perl script that takes longer than the query.
QUERY = [
    *("/usr/lib/postgresql/15/bin/psql", "postgresql://shop@10.93.20.10/shop?sslmode=disable"),
    *("-Atc", "SELECT count(*) FROM products"),
]
MIRROR = """
"$IR_EXEC" -- mkdir /srv/debs
tar -C "$debs" -c . | "$IR_EXEC" -- tar -C /srv/debs -x
"$IR_EXEC" -- sh -c 'rm -f /etc/apt/sources.list.d/*; echo deb [trusted=yes] file:/srv/debs ./ >/etc/apt/sources.list'
"""


def add_recipe(shop: Path, name: str, script: str) -> None:
    (recipe := shop / "recipes" / name).mkdir(exist_ok=True)
    (recipe / "recipe.yaml").write_text("entrypoint: run")
    (recipe / "run").write_text("#!/bin/sh -e\n" + script)


def with_mirror(folder: Path) -> str:
    """Copy the example, with a first recipe that brings apt's packages along, since guests here have no way out."""
    debs = folder / "debs"
    debs.mkdir()
    subprocess.check_call(
        [
            *("mmdebstrap", "--quiet", "--variant=extract", "--include=postgresql,nginx,postgresql-client"),
            *(f"--extract-hook=sync-out /var/cache/apt/archives {debs}", "--skip=download/empty"),
            *("--keyring=/usr/share/keyrings/debian-archive-keyring.gpg", "bookworm", "/dev/null"),
        ]
    )
    with (debs / "Packages").open("w") as index:
        for deb in debs.glob("*.deb"):
            deb = deb.rename(deb.with_name(deb.name.replace("%", "")))
            content = deb.read_bytes()
            index.write(subprocess.check_output(["dpkg-deb", "--field", deb], text=True))
            index.write(
                f"Filename: {deb.name}\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n\n"
            )
    shop = Path(shutil.copytree(ROOT / "examples/shop", folder / "shop"))
    add_recipe(shop, "mirror", MIRROR)
    first = f"provisioning: [{{recipe: mirror, vars: {{debs: {json.dumps(str(debs))}}}}}, "
    (shop / "range.yaml").write_text((shop / "range.yaml").read_text().replace("provisioning: [", first))
    return str(shop / "range.yaml")


def with_unused_database(shop: Path) -> str:
    """The example reads its database as it boots, which leaves warm caches in the checkpoint. This copy does not."""
    add_recipe(shop.parent, "unused", '"$IR_EXEC" -- rm -r /etc/systemd/system/nginx.service.d')
    before, _, after = shop.read_text().rpartition("} }]")  # the end of the last host's recipes
    (unused := shop.with_name("unused.yaml")).write_text(before + "} }, {recipe: unused}]" + after)
    return str(unused)


def check(answer: str) -> None:
    if answer.strip() != "2":
        raise RuntimeError(answer)


def query(name: str) -> None:
    check(rangectl("exec", name, "web", "--", *QUERY))


async def samples(shop: str, labels: list[str], pause: float) -> None:
    await Provider.task_init("bench", shop)
    for label in labels:
        await anyio.sleep(pause)
        with timed(label):
            sandboxes = await Provider.sample_init("bench", shop, {})
            check((await sandboxes["web"].exec(QUERY)).stdout)
        await Provider.sample_cleanup("bench", shop, sandboxes, False)
    await Provider.task_cleanup("bench", shop, True)


async def first_queries(shops: dict[str, str]) -> None:
    """They take turns, since the machine's speed drifts."""
    for _ in range(7):
        for label, shop in shops.items():
            for kind, flags in [("a cold start", ["--cold"])] + [("a clone", [])] * 4:
                with timed(f"first query from {kind}{label}"):
                    name = rangectl("up", shop, *flags)
                    with timed(f"the query itself, in {kind}{label}"):
                        query(name)
                rangectl("down", name)
            for _ in range(3):
                await samples(shop, [f"first query from a sample with no spare{label}"], 0)
            # The pause is a sample's wait for its model, during which a spare is made.
            await samples(shop, ["the first samples"] * 2 + [f"first query from a sample with a spare{label}"] * 2, 1.5)


def ten(*source: str) -> None:
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda _: rangectl("up", *source), range(10)))


def snapshot(name: str, label: str) -> None:
    with timed(f"snapshot, {label}"):
        said = subprocess.run([RANGECTL, "snapshot", name, "taken"], check=True, capture_output=True, text=True).stderr
    timings.setdefault(f"pause, {label}", []).append(float(re.findall(r"(\d+) ms", said)[0]))


def measure(shop: str) -> None:
    with timed("build, with the recipes"):
        rangectl("build", shop)
    shops = {"": shop, ", database unused": with_unused_database(Path(shop))}
    rangectl("build", shops[", database unused"])
    anyio.run(first_queries, shops)
    query(name := rangectl("up", shop))
    if "teapot" not in (page := rangectl("exec", name, "web", "--", "curl", "-fsS", "localhost")):
        raise RuntimeError(page)
    snapshot(name, "nothing written")
    for _ in range(3):
        for kind, source in (("clones", [shop]), ("forks", ["--from", "taken"])):
            with timed(f"ten {kind} at once"):
                ten(*source)
            rangectl("down", "--all")
    for mebibytes in (100, 1024):
        name = rangectl("up", shop)
        rangectl(
            "exec",
            name,
            "db",
            "--",
            "sh",
            "-c",
            f"head -c 1M /dev/urandom >/seed; for i in $(seq {mebibytes}); do echo /seed; done | xargs cat >/written",
        )
        rangectl("snapshots", "rm", "taken")
        snapshot(name, f"{mebibytes} MiB written")
        rangectl("down", name)
    medians = report("The shop example")
    for label in shops:
        for kind in ("a clone", "a sample with no spare", "a sample with a spare"):
            sooner = medians[f"first query from a cold start{label}"] / medians[f"first query from {kind}{label}"]
            print(f"  {sooner:.1f} times sooner than from a cold start: {kind}{label}")
    dearer = medians["ten forks at once"] / medians["ten clones at once"]
    print(f"  Ten forks take {dearer:.2f} times as long as ten clones.")


if __name__ == "__main__":
    if is_cut_off():
        with own_engine(RANGECTL_MEMORY_OVERCOMMIT="10"):
            measure(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            cut_off(with_mirror(Path(scratch)))
