"""Environments with the gymnax interface, which Craftax also has."""
