"""How well models find defects in labelled images."""
