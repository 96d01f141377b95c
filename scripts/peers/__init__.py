"""Baseline recommenders from other libraries, and the harness that compares tagrec with them."""
