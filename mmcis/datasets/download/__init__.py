"""Downloads the datasets of the shipped configs."""
