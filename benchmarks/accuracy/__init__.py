"""Tracking and counting accuracy on public clips and altered copies of them. See README.md here."""
