"""Sources of frames, a file for each kind."""
