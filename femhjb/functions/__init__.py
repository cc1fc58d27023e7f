"""Users' functions: formulas and callables, with no mesh and no control theory."""
