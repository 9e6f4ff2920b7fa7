"""One file for each noise."""
