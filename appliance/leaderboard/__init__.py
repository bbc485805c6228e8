"""The leaderboard over all runs."""
