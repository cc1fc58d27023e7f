"""What a landscape looks like, found by searches that need no mesh."""

from femhjb.survey.wells import Survey, survey

__all__ = ["Survey", "survey"]
