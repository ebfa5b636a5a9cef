"""Drawings and HTML reports. Importing this package loads no torch."""
