"""The ops. Each checks its operands and works out its shape, so a mistake shows where it is made."""
