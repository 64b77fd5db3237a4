"""Everything that runs in a worker process. A worker moves tensors, and knows nothing of tasks."""
