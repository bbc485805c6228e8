"""Decides when each call runs, and records it. Sees calls, never their meaning."""
