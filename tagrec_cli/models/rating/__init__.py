"""Models that predict a rating from a user, an item and a context."""
