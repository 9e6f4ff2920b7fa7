"""A run's folder, local or gs://, and the files in it."""
