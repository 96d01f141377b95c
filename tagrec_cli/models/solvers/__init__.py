"""The numerical methods that the models share."""
