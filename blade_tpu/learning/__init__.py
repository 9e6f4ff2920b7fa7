"""The learner step and its parts."""
