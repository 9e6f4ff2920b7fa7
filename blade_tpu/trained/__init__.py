"""What a checkpoint can do: act, be evaluated, and score trajectories."""
