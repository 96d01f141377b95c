"""Experiments: the config, its jobs, hyperparameter search and the results directory."""
