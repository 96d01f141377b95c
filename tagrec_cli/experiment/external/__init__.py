"""Evaluation of another tool's recommendations or predictions, under the models' protocol."""
