"""The backtest (`split.update`): one fit, and an incremental update before each later window."""
