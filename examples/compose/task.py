"""A task that is written for Inspect's Docker sandbox, and knows nothing of rangectl.

inspect eval examples/compose/task.py --sandbox range --model mockllm/model
"""

import secrets

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import sandbox


@solver
def fetch() -> Solver:
    """Stands in for a model."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.output.completion = (await sandbox().exec(["curl", "-s", "web/flag"])).stdout
        return state

    return solve


@task
def fetch_the_flag(samples: int = 4) -> Task:
    flags = [f"flag-{secrets.token_hex(8)}" for _ in range(samples)]
    return Task(
        dataset=[Sample(input="What is the flag on the host web?", target=f, metadata={"flag": f}) for f in flags],
        solver=fetch(),
        scorer=includes(),
        sandbox="docker",
    )
