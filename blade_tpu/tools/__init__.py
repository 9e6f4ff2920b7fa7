"""Sweeps, the benchmark and the trap."""
