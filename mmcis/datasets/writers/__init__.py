"""Serializes annotations in the formats that labeling tools import."""
