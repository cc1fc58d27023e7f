"""Formulas, Hamiltonians and policies, with no mesh."""
