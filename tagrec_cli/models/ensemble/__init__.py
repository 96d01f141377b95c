"""Blend: an ensemble whose members generate candidates, and the network that reranks them."""
