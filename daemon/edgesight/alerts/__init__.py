"""Alerts: which events matter, and telling a phone of them."""
