"""Side-by-side timings, run by scripts/bench. No test depends on them."""
