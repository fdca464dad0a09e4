class WeightsError(ValueError):
    """Pretrained weights could not be fetched, read or matched to the backbone."""
