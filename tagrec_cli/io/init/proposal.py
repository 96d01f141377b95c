"""The config that `init` proposes: each file's keys, the task, the filter and the split.

Every proposed file has been read with its proposed keys.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tagrec_cli.io.file_spec import ROLES, Keys
from tagrec_cli.io.inference.column_inference import (
    ColumnInference,
    InteractionInference,
    describe_unused_columns,
)
from tagrec_cli.io.inference.context import has_rating_context, infer_context
from tagrec_cli.io.inference.interactions import infer_interaction_columns
from tagrec_cli.io.inference.side_tables import (
    infer_item_columns,
    infer_tag_columns,
    infer_user_columns,
)
from tagrec_cli.io.init.column_checks import check_columns
from tagrec_cli.io.init.repeats import has_repeat_consumption
from tagrec_cli.io.init.sibling_files import find_item_names, find_tag_names
from tagrec_cli.io.init.split_proposal import is_session_log, propose_position_split, propose_split
from tagrec_cli.io.input_schema import InteractionSchema, ItemSchema, TagSchema
from tagrec_cli.io.tables import open_input_file, open_item_file
from tagrec_cli.io.tables.checks import KnownIds, detect_rating_scale, get_known_ids
from tagrec_cli.io.tables.reader import ParsedTable
from tagrec_cli.io.tables.table import normalize_column_name, quote_value
from tagrec_cli.support.errors import AmbiguousInputError, InputError, prefix_error_keys

MIN_POSITIVE_COUNT = 10
MIN_POSITIVE_FRACTION = 0.02  # long-tailed scores have few rows near their maximum


@dataclass
class Proposal:
    """The proposed config, the interactions that it reads as `rows`, and `notes` for the user."""

    rows: pd.DataFrame
    interactions: Keys
    tags: list[Keys] = field(default_factory=list)
    users: Keys | None = None
    items: Keys | None = None
    task: str = "ranking"
    has_ratings: bool = False
    has_position_times: bool = False
    min_value: float | None = None
    allow_seen: bool = False
    is_session_log: bool = False  # nearly all users are new, so the session is the only history
    split: Keys = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def propose_config(
    interactions: Keys,
    tags: Sequence[Keys],
    users: Keys | None,
    items: Keys | None,
    task: str | None,
) -> Proposal:
    """Complete the keys that the user provided for each file, and infer `task` if it is None."""
    with prefix_error_keys("interactions"):
        table = open_input_file(interactions)
        inference = infer_interaction_columns(table, interactions, is_training=True)
        if task == "rating":  # rows without a rating may be skipped
            inference.explicit_roles.add("value")
        parsed = _read_interactions(inference)
        rows, notes = check_columns(inference, parsed.rows)
        proposal = Proposal(rows, inference.keys, notes=notes)
        proposal.has_position_times = parsed.to_raw_data().has_position_times
        _choose_task(inference, proposal, task, has_tags=bool(tags))
    _choose_split(proposal)

    inferences: list[ColumnInference[Any]] = [inference]
    known_ids = get_known_ids(proposal.rows, parsed.schema.columns)
    for index, provided_keys in enumerate(tags):
        with prefix_error_keys(f"tags.{index}" if index else "tags"):
            tag_inference = _infer_tag_file(provided_keys, known_ids)
        inferences.append(tag_inference)
        proposal.tags.append(_build_config_keys(tag_inference))
    if users:
        with prefix_error_keys("users"):
            user_inference = infer_user_columns(open_input_file(users), users, known_ids)
            user_inference.read()
        inferences.append(user_inference)
        proposal.users = _build_config_keys(user_inference)
    with prefix_error_keys("items"):
        item_inference: ColumnInference[ItemSchema] | None
        if items:
            item_inference = infer_item_columns(
                open_item_file(items), items, known_ids, with_content=True
            )
            item_inference.read()
        else:
            item_inference = find_item_names(interactions["path"], known_ids)
        if item_inference:
            inferences.append(item_inference)
            proposal.items = _build_config_keys(item_inference)
    proposal.interactions = _build_config_keys(inference)
    proposal.notes += describe_unused_columns(inferences)
    if not tags and inference.find_by_role("tag"):
        proposal.notes.append(
            "To use this file's tags, give it as --tags too. To suggest tags, set data.target: tag."
        )
    return proposal


def distribute_columns(columns: Sequence[str], files: Mapping[str, Keys], option: str) -> None:
    """Add the `columns` of `--tag` or `--attribute` to the keys of the `files` that have them.

    `option` is "tag" or "attribute". If there is only one file, it gets all the columns.
    """
    if not columns:
        return
    if not files:
        file_options = "--tags" if option == "tag" else "--users or --items"
        raise InputError(
            f"--{option} names a column in a file of {option}s. Name that file with {file_options}."
        )
    unmatched = list(columns)
    for section, keys in files.items():
        matched = list(columns)
        if len(files) > 1:
            with prefix_error_keys(section):
                names = set(map(normalize_column_name, open_input_file(keys).names))
            matched = [column for column in columns if normalize_column_name(column) in names]
        if matched and option == "tag":
            keys["tag"] = matched if len(matched) > 1 else matched[0]
        elif matched:
            keys["attributes"] = matched
        unmatched = [column for column in unmatched if column not in matched]
    if unmatched:
        key = "tags.0.tag" if option == "tag" else "users.attributes"
        raise InputError(
            f"No file of {option}s has a column {quote_value(unmatched[0])}. "
            f"For a position, give --set {key}=N."
        )


def _read_interactions(inference: InteractionInference) -> ParsedTable[InteractionSchema]:
    """Read the interactions, keeping any sentinels that the user did not list under `unrated`."""
    return inference.read(unrated=inference.keys.get("unrated", []))


def _build_config_keys(inference: ColumnInference[Any]) -> Keys:
    """Return the validated keys of a file, without those that have their default value."""
    keys = inference.build_spec().model_dump(exclude_defaults=True)
    keys["path"] = inference.keys["path"].absolute()  # a symbolic link is not resolved
    table = inference.table
    if table.is_adjacency_list:
        keys["lists"] = True
    elif not table.has_header or any(isinstance(keys.get(role), int) for role in ROLES):
        keys["header"] = table.has_header
    return keys


def _infer_tag_file(provided_keys: Keys, known_ids: KnownIds) -> ColumnInference[TagSchema]:
    """Infer the columns of a tag file and, if its tags are ids, look for a file of their names."""
    inference = infer_tag_columns(open_input_file(provided_keys), provided_keys, known_ids)
    inference.read()
    tag_column = str(inference.keys["tag"])
    if normalize_column_name(tag_column).endswith("id") and "tag_names" not in provided_keys:
        names_path = find_tag_names(provided_keys["path"], tag_column)
        if names_path is not None:
            inference.keys["tag_names"] = names_path
    return inference


def _choose_task(
    inference: InteractionInference, proposal: Proposal, task: str | None, has_tags: bool
) -> None:
    """Set the task, the context, the threshold of positives, `allow_seen` and `unrated`.

    The default task is rating prediction for ratings with context, and otherwise ranking.
    """
    keys = inference.keys
    scale: list[float] = []
    sentinels: list[float] = []
    if keys.get("value") is not None:
        scale, sentinels = detect_rating_scale(str(keys["value"]), proposal.rows["value"])
    elif task == "rating":
        raise AmbiguousInputError(
            f"{inference.table.source}: rating models need a column of ratings.", "value"
        )
    proposal.has_ratings = bool(scale)
    if task is None and scale and "context" in keys:
        task = "rating" if keys["context"] else "ranking"
    elif task is None and scale and not has_tags:
        task = "rating" if has_rating_context(inference) else "ranking"
    proposal.task = task or "ranking"
    infer_context(inference, proposal.task)
    if keys["context"]:
        _validate_context(inference, proposal)
    if proposal.task == "ranking" and scale:
        _choose_min_value(proposal, np.array(scale))
    elif proposal.task == "ranking":
        proposal.is_session_log = is_session_log(
            proposal.rows, keys.get("user") is not None, proposal.has_position_times
        )
        proposal.allow_seen = has_repeat_consumption(
            inference, proposal.rows, proposal.is_session_log, proposal.has_position_times
        )
    if sentinels and "unrated" not in keys:
        _set_unrated(keys, proposal, sentinels, min_rating=scale[0])


def _choose_split(proposal: Proposal) -> None:
    """Set the split, with a note where it is not the usual one for data with timestamps."""
    if proposal.has_position_times:
        proposal.split = propose_position_split(proposal.is_session_log)
    else:
        proposal.split = propose_split(
            proposal.rows,
            proposal.task,
            proposal.min_value,
            proposal.allow_seen,
            proposal.is_session_log,
        )
    if "time" in proposal.rows and proposal.split["method"] == "random":
        proposal.notes.append(
            "A temporal split would have nothing to train on or to test, so the split is random."
        )


def _validate_context(inference: InteractionInference, proposal: Proposal) -> None:
    """Read the context columns. For ranking, inferred ones that cannot be parsed are dropped."""
    is_optional = proposal.task == "ranking" and "context" not in inference.provided_keys
    try:
        _read_interactions(inference)
    except AmbiguousInputError as error:
        if not is_optional:
            raise
        inference.keys |= {"context": [], "categorical": []}
        proposal.notes.append(f"The context is ignored. {error}")
        return
    if is_optional:
        names = ", ".join(map(quote_value, inference.keys["context"]))
        proposal.notes.append(
            f"Inferred {names} as context, to be given with `recommend --context`. It must be "
            "known at request time. Name other columns with --context, or none with --context ''."
        )


def _choose_min_value(proposal: Proposal, scale: np.ndarray) -> None:
    """Return the threshold of the top third of `scale`: 4 of 5 stars, or 3.5 with half stars."""
    is_top_third = 3 * (scale - scale[0]) >= 2 * (scale[-1] - scale[0])
    threshold = float(scale[is_top_third][0])
    values = proposal.rows["value"]
    rating_count = values.between(scale[0], scale[-1]).sum()
    positive_count = values.between(threshold, scale[-1]).sum()
    if positive_count >= max(MIN_POSITIVE_COUNT, MIN_POSITIVE_FRACTION * rating_count):
        proposal.min_value = threshold
    else:
        proposal.notes.append(
            f"Too few ratings reach {threshold:g} to split them, so lower ones are positives too."
        )


def _set_unrated(keys: Keys, proposal: Proposal, sentinels: list[float], min_rating: float) -> None:
    """Set `unrated` to `sentinels`, and apply it to the proposal's rows.

    For ranking, a sentinel below the scale marks an item that was consumed but not rated, which is
    positive implicit feedback.
    """
    keys["unrated"] = sentinels
    values = proposal.rows["value"]
    is_unrated = values.isin(sentinels)
    if proposal.task == "ranking" and max(sentinels) < min_rating:
        keys["unrated_as"] = proposal.min_value or min_rating
        proposal.rows["value"] = values.mask(is_unrated, keys["unrated_as"])
        outcome = "are positives"
    else:
        proposal.rows = proposal.rows[~is_unrated]
        outcome = "are skipped"
    listed = " or ".join(f"{sentinel:g}" for sentinel in sentinels)
    proposal.notes.append(
        f'{listed} seems to mean "not rated", so {is_unrated.sum():,} such row(s) {outcome}. '
        "If it is a rating, give --set unrated=''."
    )
