"""Tracking and counting accuracy on public clips and altered copies of them. See docs/accuracy.md."""
