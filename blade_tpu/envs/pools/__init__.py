"""EnvPool's tasks other than Atari. It is slow to import, and so waits until it is needed."""
