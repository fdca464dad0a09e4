"""The experiments of the RE-CNN paper, as plain data over the one training path."""
