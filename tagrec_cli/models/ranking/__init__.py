"""Models that order items for a user."""
