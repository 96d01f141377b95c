"""Hyperparameter search on validation data: grid search and TPE."""
