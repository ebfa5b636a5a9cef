"""Batched box coding, assignment and sampling."""
