"""What the hardware does during a run."""
