"""`edgesight demo`: the real daemon, with everything it needs set up around it."""
