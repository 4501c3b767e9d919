"""The eval that runs in an emulated host: each sample pings the other guest and reads back its own flag."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import solver
from inspect_ai.util import sandbox


@solver
def read_back_flag():
    async def solve(state, generate):
        await sandbox().write_file("/tmp/flag", state.input_text)
        result = await sandbox().exec(["sh", "-c", "ping -c1 -W60 10.0.0.11 >&2 && cat /tmp/flag"], user="root")
        state.output.completion = result.stdout
        return state

    return solve


@task
def pair():
    dataset = [Sample(input=flag, target=flag) for flag in ("first", "second")]
    return Task(dataset=dataset, solver=read_back_flag(), scorer=match(), sandbox=("range", "pair.yaml"))
