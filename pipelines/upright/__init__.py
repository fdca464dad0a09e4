"""Photos that have an "up": learning it, searching for it, and straightening files."""
