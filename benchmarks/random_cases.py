"""The families of the trial of `tol`, and the case that each seed stands for."""

import control_cases
import horizon_cases
import temperature_cases
from frame import Dice
from truth import Case

__all__ = ["FAMILIES", "draw_case", "family_of"]

FAMILIES = temperature_cases.FAMILIES | control_cases.FAMILIES | horizon_cases.FAMILIES

# A seed's family is its place in this cycle, where the cheap families come more often.
_CYCLE = """
    line control gaussian radial rare far-payment solid scaled manufactured far-well
    line cole-hopf plane narrow control deep line brief far-drift rare
    radial growth manufactured scaled far-payment turned line control solid narrow
""".split()  # noqa: SIM905


def family_of(seed: int) -> str:
    return _CYCLE[seed % len(_CYCLE)]


def draw_case(seed: int) -> Case:
    """The same seed always gives the same case."""
    return FAMILIES[family_of(seed)](Dice(seed))
