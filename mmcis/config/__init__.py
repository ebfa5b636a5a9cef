"""Loading, validation and serialization of configs, and their schedules. Imports no torch."""

from mmcis.config.loading import load_config

__all__ = ['load_config']
