"""The encoded data: interactions, feedback, filters, splits, catalogs and queries."""
