"""The values that every layer shares: models, calls, replies, settings and errors."""
