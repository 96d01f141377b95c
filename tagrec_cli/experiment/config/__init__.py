"""The experiment config: its schema, YAML parsing and hyperparameter search spaces."""
