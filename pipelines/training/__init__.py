"""Recipes, strategy, checkpoints and TensorBoard."""
