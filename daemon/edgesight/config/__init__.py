"""The TOML file, read into frozen dataclasses."""
