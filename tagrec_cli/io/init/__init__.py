"""`tagrec init`: inferring a starter config from a user's files."""
