"""Utilities for every layer: errors, files, archives, schemas, logging and threads."""
