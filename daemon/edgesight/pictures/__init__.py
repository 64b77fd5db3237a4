"""The saved pictures of events."""
