"""The five-phase battle, a file per phase."""
