"""Studies that run many solves or many paths."""
