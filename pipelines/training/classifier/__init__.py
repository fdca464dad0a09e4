"""A classifier as a task: on a frozen trunk's cached features, or as a whole."""
