"""Detectors whose classes arrive in steps."""
