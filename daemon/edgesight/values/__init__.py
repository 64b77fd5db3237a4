"""The values that pass between stages: geometry, tensors, results and health."""
