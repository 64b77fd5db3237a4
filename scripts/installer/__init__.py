"""The installer behind scripts/install. It runs on the standard library alone."""
