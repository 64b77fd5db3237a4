"""The daemon: wiring, life cycle, reload and systemd."""
