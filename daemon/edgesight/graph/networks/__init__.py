"""Whole networks, written with the authoring API."""
