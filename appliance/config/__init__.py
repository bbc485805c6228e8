"""From the files that users write to a run's settings."""
