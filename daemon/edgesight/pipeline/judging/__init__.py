"""Judging what was found: events and counts, second models, states and tampering."""
