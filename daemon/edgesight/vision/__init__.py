"""From pixels to a model's input, and from its outputs to findings."""
