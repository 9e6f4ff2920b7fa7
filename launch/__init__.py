"""The Cloud TPU launcher. `tpu.sh` starts it."""
