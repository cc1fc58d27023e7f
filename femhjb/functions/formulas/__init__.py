"""The formula language: text is parsed to a graph of operations, which NumPy evaluates."""
