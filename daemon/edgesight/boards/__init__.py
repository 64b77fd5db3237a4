"""What this board has: its CPU, accelerators, and the builds that fit them."""
