"""Metrics and result files. Importing this package loads no torch; `metric` does."""
