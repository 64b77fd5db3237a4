"""From frames to tracks, events and counts."""
