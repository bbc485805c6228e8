"""Latency and tokens a second, from timed calls."""
