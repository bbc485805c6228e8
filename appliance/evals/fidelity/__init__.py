"""KL divergence of files from a more precise reference."""
