"""The `blade` command."""
