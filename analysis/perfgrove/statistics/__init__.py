"""Inference and outlier detection on bare arrays, independent of the model."""
