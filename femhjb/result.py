"""What a solve leaves behind, as one value that never changes."""

from typing import NamedTuple

from femhjb.adaptive.loop import Round
from femhjb.adaptive.options import Options
from femhjb.adaptive.pair import DegreePair
from femhjb.problems.samples import Samples

__all__ = ["Result"]


class Result(NamedTuple):
    pair: DegreePair
    options: Options
    error: float
    history: tuple[Round, ...]
    samples: Samples
    """Of the problem's functions, as they were when it was solved."""
