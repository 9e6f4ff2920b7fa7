"""What an agent sees, and what it can do."""
