"""source -> manifest -> records -> split -> batches."""
