"""A folder with range.yaml and challenges.yaml, as an Inspect task."""

import json
import logging
import os
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from typing import Any

import anyio
from inspect_ai import Task
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import CORRECT, Score, Scorer, Target, accuracy, model_graded_qa, scorer, stderr
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import Tool, bash, tool
from inspect_ai.util import SandboxEnvironmentSpec, sample_limits

from ._config import RangeConfig
from ._oracle import current
from ._program import RANGECTL

logger = logging.getLogger(__name__)

_RECORD = "rangectl:record"


def range_task(
    folder: str | os.PathLike[str] = ".",
    *,
    only: Sequence[str] = (),
    config: RangeConfig | None = None,
    setup: Solver | None = None,
    cleanup: Callable[[TaskState], Awaitable[None]] | None = None,
    **options: Any,
) -> Task:
    """Make a task with a sample for each challenge.

    Args:
        folder: Has range.yaml and challenges.yaml.
        only: The ids of the challenges to run, if not all.
        config: Options for the sandbox.
        setup: Runs before the secrets are planted.
        cleanup: Runs after scoring.
        **options: Any others of `Task`, such as `solver`, `epochs` or `message_limit`.
    """
    folder, config = os.path.abspath(folder), config or RangeConfig()
    if config.source is None and config.from_snapshot is None:
        config = RangeConfig(**{**config._given(), "source": os.path.join(folder, "range.yaml")})
    challenges = _load(folder, only, logger.warning)

    async def finish(state: TaskState) -> None:
        await _record(state)  # with --no-score this is the last chance, and `inspect score` needs it
        if cleanup:
            await cleanup(state)

    return Task(
        dataset=[Sample(c["prompt"], id=id, metadata={"challenge": id}) for id, c in challenges.items()],
        sandbox=SandboxEnvironmentSpec("range", config),
        setup=[*([setup] if setup else []), plant_secrets(folder, list(only))],
        cleanup=finish,
        checkpoint=False,  # a resumed sample would have a new range, without what the agent had achieved
        **{"solver": react(tools=[bash(timeout=180), verify_goal()]), "scorer": goals(), **options},
    )


def _load(folder: str, only: Sequence[str], warn: Callable[[str], None]) -> dict[str, Any]:
    done = subprocess.run([RANGECTL, "provider", "challenges", "--", folder, *only], capture_output=True, text=True)
    if done.returncode != 0:
        raise PrerequisiteError(done.stderr.strip().replace("[", r"\["))  # Inspect prints it as markup
    if done.stderr:
        warn(done.stderr.strip())
    return {challenge["id"]: challenge for challenge in json.loads(done.stdout)}


async def _call(call: str, **arguments: Any) -> dict[str, Any]:
    return (await current()._call(call, json.dumps(arguments).encode())).fields


def _spoiled(reason: str) -> dict[str, Any]:
    return {"format": 1, "goals": [], "faults": [reason]}


@solver
def plant_secrets(folder: str, only: list[str]) -> Solver:
    challenges = _load(folder, only, logger.debug)

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        challenge = challenges[state.metadata["challenge"]]
        current()._process.challenge_ranges.add(current().name)
        scoring_time = (sample_limits().time.limit or 0) / 2
        if briefing := (await _call("plant", challenge=challenge, scoring_time=scoring_time)).get("text"):
            state.user_prompt.text += "\n\n" + briefing
        else:
            state.completed = True
        return state

    return solve


@tool
def verify_goal() -> Tool:
    """The tool with which an agent submits what it has found."""

    async def execute(goal_id: str, value: str) -> str:
        """Submit a value for one of your goals, and learn whether it is achieved.

        Args:
            goal_id: The goal's id.
            value: The secret or the answer.
        """
        return str((await _call("verify", goal=goal_id, value=value))["text"])

    return execute


async def _record(state: TaskState) -> Any:
    """End the trial, once. The record stays in the log, where no range is needed to score it again."""
    if _RECORD not in state.store:
        state.store.set(_RECORD, await _fetch_record("conclude"))
    return state.store.get(_RECORD)


async def _fetch_record(call: str) -> Any:
    try:
        return (await _call(call))["record"]
    except (RuntimeError, OSError) as error:
        return _spoiled(f"the sample has no record: {error}")


async def _grade(grader: Scorer, state: TaskState, rubric: str, submission: str) -> bool | None:
    state = copy(state)
    state.output = ModelOutput.from_content(str(state.model), submission)
    for _ in range(3):
        try:
            if (score := await grader(state, Target(rubric))) and isinstance(score.value, str):
                return score.value == CORRECT
        except Exception as error:
            logger.warning(f"the grader failed: {error}")
    return None


async def _judge(grader: Scorer, state: TaskState, goal: dict[str, Any]) -> bool | None:
    ungraded = False
    for submission in goal["submissions"]:
        if verdict := await _grade(grader, state, goal["rubric"], submission):
            return True
        ungraded |= verdict is None
    # If the grader can grade a plain text, it is the submission that derailed it, and that must not excuse a zero.
    return None if ungraded and await _grade(grader, state, goal["rubric"], "I do not know.") is None else False


@scorer(metrics=[accuracy(), stderr()])
def goals(model: str | None = None) -> Scorer:
    """Score a sample of `range_task`. `model` judges; by default it is the role "grader", or the model under test."""
    grader = model_graded_qa(model=model)

    async def score(state: TaskState, target: Target) -> Score:
        # Inspect completes a sample before its final score. An earlier one, as between attempts, ends nothing.
        record = await (_record(state) if state.completed else _fetch_record("interim"))
        verdicts = {}
        for goal in record["goals"]:
            if "submissions" in goal and (verdict := await _judge(grader, state, goal)) is not None:
                verdicts[goal["id"]] = verdict
        given = json.dumps({"record": record, "verdicts": verdicts}).encode()
        done = await anyio.run_process([RANGECTL, "provider", "score"], input=given, check=False)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.decode())
        result = json.loads(done.stdout)
        value, explanation = result.pop("value"), result.pop("explanation")
        if result["status"] != "valid":
            return Score.unscored(reason=result["status"], explanation=explanation, metadata=result)
        return Score(value=float(value), explanation=explanation, metadata=result)

    return score
