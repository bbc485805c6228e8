"""Downloads, locks and verifies model files."""
