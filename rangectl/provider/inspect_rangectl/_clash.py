"""Says so if another package has registered `range`, since Inspect takes the first in silence."""

import logging

from inspect_ai._util.logger import warn_once
from inspect_ai._util.registry import registry_find
from inspect_ai.util._sandbox.registry import registry_match_sandboxenv

logger = logging.getLogger(__name__)


def warn_of_clash(ours: type) -> None:
    claimants = registry_find(registry_match_sandboxenv("range"))
    for other in claimants:
        if other.__module__.partition(".")[0] != __package__:
            winner = other.__module__ if claimants[0] is other else ours.__module__
            warn_once(
                logger,
                f'{other.__module__} also provides the sandbox "range", and {winner.partition(".")[0]} gets that name. '
                'Use sandbox="rangectl" to be sure of this one.',
            )
