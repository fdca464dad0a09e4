"""One run: prepare, fit, calibrate, save, export and test, with a task for each kind of model."""
