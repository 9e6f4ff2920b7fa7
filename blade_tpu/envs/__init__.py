"""Environments and the noises added to them."""
