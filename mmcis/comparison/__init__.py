"""Compares methods over seeds. Loads no torch: each run trains in its own process."""
