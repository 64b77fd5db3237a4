"""The live page, the metrics and the health check."""
