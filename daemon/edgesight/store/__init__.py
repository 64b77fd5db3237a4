"""What a device keeps between runs: unsent events, line totals, switches and open tracks."""
