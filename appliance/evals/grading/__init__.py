"""Answers graded from 0 to 100 by a blind judge."""
