"""The batched RoI path of mmdet's `StandardRoIHead`."""
