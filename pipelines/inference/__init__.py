"""Trained models at work: classifiers, their heatmaps, and straighteners."""
