"""Jobs, each of which fits one model: their definition, execution and storage."""
