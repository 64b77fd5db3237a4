"""Ways to run a model, a file each. A backend moves tensors and knows no task."""
