"""Frames in, reports out: motion, scheduling, detection, tracking and rules. It knows no MQTT and no disk."""
