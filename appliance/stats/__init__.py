"""Statistics on plain arrays and numbers."""
