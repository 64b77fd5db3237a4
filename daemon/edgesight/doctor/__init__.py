"""What `doctor` finds out. Native code runs only in throw-away processes, as any of it may be broken."""
