"""What `doctor` finds out. Native code runs only in temporary processes, as any of it may be broken."""
