"""Serving a trained model: recommendations, predictions and updates, by external ids."""
