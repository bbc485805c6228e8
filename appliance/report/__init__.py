"""Turns a record into results for people and programs."""
