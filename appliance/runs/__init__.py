"""Runs an eval of any kind: its checks, its folder, the scheduler and the report."""
