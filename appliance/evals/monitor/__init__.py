"""One cycle of monitoring: a ping, then speed and grading."""
