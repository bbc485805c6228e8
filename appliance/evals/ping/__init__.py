"""Availability: one minimal call to each model, never repeated."""
