"""The results of grading, arena, vision, ping and monitor runs."""
