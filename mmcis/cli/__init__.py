"""The commands. Each imports torch only once its arguments are parsed, so that `--help` is quick."""
