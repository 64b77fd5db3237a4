"""Remote inference: a board too weak for a model has another edgesight run it, through the broker."""
