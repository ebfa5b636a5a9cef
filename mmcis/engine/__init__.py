"""The loop over steps, and the hooks that make the transitions between them."""
