"""Coroutines that say what to ask. They have no clock, file, socket or shared random generator."""
