"""Times the planting of secrets in fresh clones of the vault example. bench.py runs it."""

import json

import anyio
from common import ROOT, own_engine, report, timed
from inspect_rangectl import RangeSandboxEnvironment as Provider

VAULT = str(ROOT / "examples/vault/range.yaml")
CASES = {
    "root's, on one guest": [("vault", "/root/flag", "root")],
    "a user's, on one guest": [("vault", "/home/keeper/flag", "keeper")],
    "a user's, on each of two guests": [("vault", "/home/keeper/flag", "keeper"), ("jump", "/home/ops/flag", "ops")],
    "a user's, in root's folder": [("vault", "/opt/flag", "keeper")],
}


async def plant(name: str, secrets: list[tuple[str, str, str]]) -> None:
    goals = [{"id": host, "host": host, "secret": {"path": path, "owner": owner}} for host, path, owner in secrets]
    await anyio.sleep(1)  # for the spare
    environments = await Provider.sample_init("bench", VAULT, {})
    call = environments["attacker"].as_type(Provider)._call
    with timed(name):
        reply = await call("plant", json.dumps({"challenge": {"goals": goals}}).encode())
    await Provider.sample_cleanup("bench", VAULT, environments, False)
    if "text" not in reply.fields:
        raise RuntimeError(reply.fields)


async def main() -> None:
    await Provider.task_init("bench", VAULT)
    try:
        for name, secrets in CASES.items():
            for _ in range(9):
                await plant(name, secrets)
        report("Planting a secret")
    finally:
        await Provider.task_cleanup("bench", VAULT, True)


if __name__ == "__main__":
    with own_engine():
        anyio.run(main)
