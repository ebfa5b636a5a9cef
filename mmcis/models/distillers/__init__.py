"""The teachers."""
