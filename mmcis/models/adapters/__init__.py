"""What `retain` adds to a frozen detector at each step."""
