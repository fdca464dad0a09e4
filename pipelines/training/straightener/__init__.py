"""A straightener as a task: a head on the cached features of turned views."""
