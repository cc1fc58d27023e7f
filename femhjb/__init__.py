"""Adaptive finite elements for the exploratory HJB equation."""
