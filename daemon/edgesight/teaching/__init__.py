"""Teaching a classifier from a few pictures of each class. `teaching.training.teach` does it all."""
