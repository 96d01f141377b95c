"""Early stopping: selecting the number of epochs on validation data."""

from collections.abc import Callable

from tagrec_cli.evaluation.held_out import MetricResult
from tagrec_cli.evaluation.metrics import convert_to_loss
from tagrec_cli.experiment.config.config import EarlyStopping
from tagrec_cli.models import Model


class EarlyStopper:
    """A training callback that records the best validation epoch and decides when to stop."""

    def __init__(
        self,
        spec: EarlyStopping,
        epoch_count: int,
        metric: str,
        evaluate: Callable[[Model], dict[str, MetricResult]],
    ) -> None:
        self.check_interval = spec.every or max(epoch_count // 20, 1)  # in epochs
        self.max_checks_without_improvement = spec.patience
        self.epoch_count = epoch_count
        self.metric = metric
        self.evaluate = evaluate
        self.best_metrics: dict[str, MetricResult] = {}  # all validation metrics at `best_epoch`
        self.best_epoch = 0

    def __call__(self, epoch: int, get_current_model: Callable[[], Model]) -> bool:
        """Validate after every `check_interval` epochs and the last, and return whether to stop."""
        if epoch % self.check_interval and epoch < self.epoch_count:
            return False
        results = self.evaluate(get_current_model())
        if not self.best_metrics or self._get_loss(results) < self._get_loss(self.best_metrics):
            self.best_metrics = results
            self.best_epoch = epoch
        return epoch - self.best_epoch >= self.max_checks_without_improvement * self.check_interval

    def _get_loss(self, results: dict[str, MetricResult]) -> float:
        return convert_to_loss(self.metric, results[self.metric].value)
