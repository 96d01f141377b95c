"""The evaluation protocol of a run: its identity and its description."""

from typing import Any

from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.experiment.results.schema import RunRecord
from tagrec_cli.io.data_spec import FilterSpec


def resolve_split(record: RunRecord) -> dict[str, Any]:
    """Return the `split` section of `record`, with defaults for the keys that it predates."""
    return SplitSpec().model_dump() | record.config["split"]


def compute_protocol_key(record: RunRecord) -> str:
    """Return a key of everything that determines the training data, the test set and the fits."""
    split = resolve_split(record)
    # The fingerprint covers the sessions and the content of the given files, wherever they are.
    del split["test_path"]
    split["validation_path"] = bool(split["validation_path"])
    if not (split["refit"] or split["validation_path"] or split["method"] == "leave_one_out"):
        split["validation_share"] = record.config["sweep"]["validation"]
    data_filter = FilterSpec().model_dump() | record.config["data"]["filter"]
    sizes = [(counts["train"], counts["test"]) for counts in record.splits]
    return repr([record.data.fingerprint, data_filter, split, sizes])


def describe_protocol(record: RunRecord) -> str:
    """Describe how the test data of `record` was held out and queried, as a phrase."""
    split = resolve_split(record)
    data = record.config["data"]
    clauses = [_describe_method(split, len(record.splits))]
    if split["update"]:
        clauses.append("one fit and an update before each later window")
    if record.data.has_sessions:
        clauses.append("with sessions")
    if split["validation_path"]:
        clauses.append("a given validation set")
    if not split["refit"]:
        clauses.append("no training on the validation data")
    if split["next_item"]:
        clauses.append("next-item prediction within each session")
    if data.get("allow_seen"):
        clauses.append("seen items as candidates")
    return ", ".join(clauses)


def describe_fits(record: RunRecord) -> str:
    """Describe the fits that a model's mean and standard deviation are over, as a phrase."""
    split_count = len(record.splits)
    seed_count = resolve_split(record)["seeds"]
    splits = f"{split_count} splits" if split_count > 1 else "one split"
    if record.backtest:
        windows = f"{split_count} windows" if split_count > 1 else "one window"
        return windows if seed_count == 1 else f"{windows} with {seed_count} seeds"
    if seed_count == 1:
        return splits
    if split_count == 1:
        return f"{seed_count} seeds on one split"
    return f"{split_count * seed_count} fits ({seed_count} seeds on each of {splits})"


def _describe_method(split: dict[str, Any], split_count: int) -> str:
    share = f"{split['test'] * 100:g}%"
    match split["method"]:
        case "given":
            return "a given test set"
        case "leave_one_out":
            return "leave-one-out"
        case "kfold":
            return f"{split_count}-fold cross-validation"
        case "temporal":
            start = f"from {split['cutoff']}" if split["cutoff"] else f"on the last {share}"
            windows = f" in {split_count} windows" if split_count > 1 else ""
            if split["window_days"]:
                windows = f" in {split['window_days']:g}-day windows"
            return f"a temporal split, tested {start}{windows}"
        case "cold_user":
            return f"{share} of the users held out"
        case "cold_item":
            return f"{share} of the items held out"
    return f"a random holdout of {share}"
