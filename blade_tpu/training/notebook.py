"""Tells a notebook from a terminal."""

import sys


def is_kernel() -> bool:
    """Jupyter, Colab and VS Code all run IPython's kernel, which replaces the standard streams."""
    return any(kind.__module__.startswith("ipykernel") for kind in type(sys.stderr).__mro__)
