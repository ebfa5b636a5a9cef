"""Reads annotations and images, and serves them step by step. Reading and checking import no torch."""
