"""The real daemon, measured from outside. README.md here gives the method."""
