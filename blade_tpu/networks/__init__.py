"""The agent's networks, in Haiku."""
