"""Which bytes a model's name stands for, and where they lie."""
