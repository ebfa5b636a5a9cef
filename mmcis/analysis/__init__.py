"""Studies of trained step checkpoints."""
