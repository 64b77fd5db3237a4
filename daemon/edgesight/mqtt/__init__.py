"""Everything that leaves for the broker, or comes from it. docs/mqtt.md lists the topics."""
