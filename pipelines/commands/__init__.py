"""One file a command: the function that Python users call, and a `main` that prints its result."""
