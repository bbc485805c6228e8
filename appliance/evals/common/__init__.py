"""What the result and the view of every kind of run have."""
