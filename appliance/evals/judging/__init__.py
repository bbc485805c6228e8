"""Who may judge, and how a verdict is asked for and read."""
