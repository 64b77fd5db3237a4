"""The real daemon, measured from outside. docs/performance.md gives the method and the figures."""
