"""The arena: contestants play the same conversation, and a panel picks a winner."""
