"""The training loop, and the devices and files around it."""
