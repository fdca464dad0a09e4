"""Testing a classifier or a straightener: figures, plots and the report."""
