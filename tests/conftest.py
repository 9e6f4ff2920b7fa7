"""Tests run on four CPU devices, and share one compilation cache with the processes they start."""

import os
import pathlib

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(
    pathlib.Path(__file__).parents[1] / ".pytest_cache" / "jax"
)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Tests spend their time compiling, not computing.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture
def messages(caplog):
    """What blade tells its user."""
    caplog.set_level("INFO", "blade_tpu")
    return caplog
