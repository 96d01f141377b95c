"""Migrations between the versions of model files. They rewrite records, before objects exist."""

from typing import Any

import numpy as np

from tagrec_cli.io.schema_migration import migrate_version_2_columns
from tagrec_cli.models.ensemble.migration import (
    migrate_blend_from_version_1,
    migrate_blend_from_version_2,
)
from tagrec_cli.models.params import MAX_FACTORS
from tagrec_cli.models.registry import get_model_class
from tagrec_cli.models.state import get_built_in_keys
from tagrec_cli.support.archive import ArchiveContents, Record
from tagrec_cli.support.arrays import create_empty_csr

RENAMED_TAGS_IN_2 = {
    "Model": "model",
    "Catalog": "catalog",
    "Feature": "feature",
    "Combiner": "combiner",
    "Scale": "scale",
    "Tree": "context tree",
}
RENAMED_STATE_IN_2 = {
    "lrppm_cf": {
        "user_side": "user_tag_factors",
        "item_side": "item_tag_factors",
        "item_vectors": "tagged_item_factors",
    },
    "itemknn": {"prominence": "popularity_weights"},
    "balanced_mf": {"means": "mean_counts"},
}
ADDED_PARAMS_IN_2: dict[str, dict[str, Any]] = {  # with the values that describe a version 1 fit
    **{key: {"shrinkage": 0} for key in ("biased_mf", "tf", "bias_tf", "tree_bias_tf")},
    "fm": {"shrinkage": 0, "inputs": []},
    "bayesian_fm": {"inputs": [], "stored_factors": MAX_FACTORS},
}

RENAMED_TAGS_IN_3 = {  # the prefix keeps built-in tags from colliding with those of plug-ins
    "activity feature": "tagrec.activity feature",
    "attribute encoding": "tagrec.attribute encoder",
    "attribute feature": "tagrec.attribute feature",
    "catalog": "tagrec.catalog",
    "combiner": "tagrec.reranker",
    "context feature": "tagrec.context ratio feature",
    "context tree": "tagrec.context tree",
    "counts": "tagrec.counts",
    "feature": "tagrec.context feature",
    "model": "tagrec.model",
    "popularity feature": "tagrec.popularity feature",
    "recency": "tagrec.recency",
    "recent popularity": "tagrec.recent popularity",
    "repeats feature": "tagrec.repeats feature",
    "scale": "tagrec.discretizer",
    "tag feature": "tagrec.tag feature",
    "timeline": "tagrec.user sequences",
    "trend feature": "tagrec.fixed trend feature",
    # Only a plug-in stores these, by keeping its training data as an attribute.
    "attribute": "tagrec.attribute",
    "dataset": "tagrec.dataset",
    "events": "tagrec.interactions",
    "rules": "tagrec.dataset config",
    "tagging": "tagrec.tag assignments",
}
RENAMED_FIELDS_IN_3 = {  # by the record's tag in version 2
    "activity feature": {"typical": "mean_activity", "of_audience": "audience_activity"},
    "attribute": {"owner": "entity"},
    "attribute encoding": {"marks": "levels"},
    "catalog": {
        "disliked": "non_positives",
        "unliked_values": "non_positive_values",
        "own_tags": "assigned_tags",
        "tags_by_users": "has_user_tags",
        "user_encodings": "user_encoders",
        "item_encodings": "item_encoders",
        "lists_only_new_items": "ranks_only_cold_items",
    },
    "combiner": {"inner": "hidden_weights", "outer": "output_weights"},
    "context feature": {
        "scale": "discretizer",
        "of_levels": "counts_by_level",
        "of_users": "counts_by_user",
        "of_users_levels": "counts_by_user_level",
    },
    "dataset": {
        "tagging": "tag_assignments",
        "rules": "config",
        "validation": "split_method",
        "cold_items": "cold_item_count",
        "later_users": "cold_users",
        "later_user_tags": "cold_user_tags",
        "sampled_negatives": "has_sampled_negatives",
    },
    "popularity feature": {"values": "log_counts"},
    "recency": {"history": "history_length", "latest": "latest_interactions"},
    "repeats feature": {"of_users": "counts_by_user"},
    "scale": {"marks": "breakpoints", "numeric": "is_numeric"},
    "tagging": {"by_users": "has_users"},
    "trend feature": {"recent": "decayed_counts", "last_period": "last_periods"},
}
RENAMED_STATE_IN_3 = {  # by the keys of the built-in models that have these attributes
    ("ease",): {
        "inverse": "gram_inverse",
        "design": "design_matrix",
        "diagonal": "precision_diagonal",
        "penalty_root": "sqrt_penalties",
    },
    ("sequence", "ranking_fm"): {
        "query_tables": "query_embeddings",
        "own_factors": "item_id_embeddings",
        "description_factors": "content_embeddings",
        "squares": "adagrad_accumulators",
    },
    ("ranking_fm",): {"scales": "discretizers"},
    ("user_pop",): {
        "scales": "discretizers",
        "of_users": "user_item_counts",
        "of_levels": "level_item_counts",
    },
    ("biased_mf", "fm", "bayesian_fm", "tf", "bias_tf", "tree_bias_tf"): {
        "users": "user_embeddings",
        "items": "item_embeddings",
        "scales": "discretizers",
        "center": "rating_offset",
        "unit": "rating_scale",
        "lowest": "min_rating",
        "highest": "max_rating",
    },
    ("biased_mf", "fm", "bayesian_fm"): {"levels": "level_embeddings"},
    ("tf", "bias_tf", "tree_bias_tf"): {"contexts": "context_embeddings"},
    ("tree_bias_tf",): {"findings": "tree_description"},
    ("biases",): {"lowest": "min_rating", "highest": "max_rating"},
}


def migrate_version_1(contents: ArchiveContents) -> ArchiveContents:
    origin = contents.root["origin"]
    for record in contents.records:
        record.tag = RENAMED_TAGS_IN_2[record.tag]

    for catalog in contents.get_tagged_fields("catalog"):
        catalog["disliked"] = catalog.pop("passed_over")
        catalog["later_users"] = np.empty(0, object)
        catalog["later_user_tags"] = create_empty_csr(0, len(catalog["tags"]))
        catalog["user_attributes"] = create_empty_csr(len(catalog["users"]), 0)
        catalog["item_attributes"] = create_empty_csr(len(catalog["items"]), 0)
        catalog["later_user_attributes"] = create_empty_csr(0, 0)
        catalog["user_encodings"] = catalog["item_encodings"] = ()
        catalog["min_value"] = origin.get("filter", {}).get("min_value")
        catalog["allow_seen"] = False

    for model in contents.get_tagged_fields("model"):
        _rename_fields(model, RENAMED_STATE_IN_2.get(model["key"], {}))
        model["params"] |= ADDED_PARAMS_IN_2.get(model["key"], {})
        if model["key"] in ("fm", "bayesian_fm"):
            model["days"] = np.empty(0)
            model["learned_to_rank"] = False
        model["tie_seed"] = origin.get("split", {}).get("seed", 0)
        if model["key"] in ("itemknn", "ease"):
            model["popularity_prior"] = 0.0
        if model["key"] == "ease":
            model["user_divisors"] = None
        if model["key"] == "blend":
            migrate_blend_from_version_1(model)
            contents.records += model["features"]  # so that later migrations see them

    if origin:
        origin["data"] = None  # a digest of merged pairs, which later versions cannot compute
        origin["later_params"] = list(
            ADDED_PARAMS_IN_2.get(contents.root["model"].fields["key"], {})
        )
        origin["split"] |= {"cutoff": None, "windows": 1}
    return contents


def migrate_version_2(contents: ArchiveContents) -> ArchiveContents:
    """Migrate to version 3. Version 2 has no timestamps, so its interactions count as earliest."""
    for catalog in contents.get_tagged_fields("catalog"):
        _regroup_catalog_fields(catalog)

    for model in contents.get_tagged_fields("model"):
        _migrate_model_state(model)

    for record in contents.records:
        _rename_fields(record.fields, RENAMED_FIELDS_IN_3.get(record.tag, {}))
        record.tag = RENAMED_TAGS_IN_3.get(record.tag, record.tag)

    contents.root["metadata"] = _convert_origin(contents.root.pop("origin"))
    return contents


def _rename_fields(fields: dict[str, Any], new_names: dict[str, str]) -> None:
    for old_name, new_name in new_names.items():
        fields[new_name] = fields.pop(old_name)


def _migrate_model_state(model: dict[str, Any]) -> None:
    """Rewrite the attributes of a version 2 model in place. A plug-in follows its built-in base."""
    base_keys = get_built_in_keys(get_model_class(model["key"]))
    for keys, new_names in RENAMED_STATE_IN_3.items():
        if base_keys.intersection(keys):
            _rename_fields(model, new_names)
    if "sequence" in base_keys:
        fields = {"half_life": 0.2, "counts": model.pop("recent_counts")}
        model["recent_popularity"] = Record("tagrec.recent popularity", fields)
    if "blend" in base_keys:
        migrate_blend_from_version_2(model)


def _regroup_catalog_fields(catalog: dict[str, Any]) -> None:
    """Rewrite the fields of a version 2 catalog, in place, into the records of version 3."""
    trained_counts = {
        "user": catalog.pop("fitted_users"),
        "item": catalog.pop("fitted_items"),
        "tag": len(catalog["tags"]),
    }
    for entity_type, trained_count in trained_counts.items():
        fields = {"ids": catalog.pop(f"{entity_type}s"), "trained_count": trained_count}
        catalog[f"{entity_type}_index"] = Record("tagrec.id index", fields)
    cold_users = {
        "ids": catalog.pop("later_users"),
        "tags": catalog.pop("later_user_tags"),
        "attributes": catalog.pop("later_user_attributes"),
    }
    catalog["cold_users"] = Record("tagrec.entities", cold_users)
    policy = {
        "min_value": catalog.pop("min_value"),
        "value_kind": catalog.pop("values", None),
        "allow_seen": catalog.pop("allow_seen"),
    }
    catalog["policy"] = Record("tagrec.feedback policy", policy)

    # A file that was migrated from version 1 lacks these.
    catalog.setdefault("target", "item")
    catalog.setdefault("lists_only_new_items", False)
    if catalog.get("unliked_values") is None:
        catalog["unliked_values"] = create_empty_csr(*catalog["seen"].shape)

    catalog["unliked_values"].resize(catalog["seen"].shape)
    catalog["interactions"] = None
    catalog["dropped"] = None
    catalog["input_hashes"] = np.empty(0, np.uint64)


def _convert_origin(origin: dict[str, Any]) -> dict[str, Any]:
    """Return the `ModelMetadata` fields for the untyped `origin` of a version 2 file."""
    # The fingerprint is dropped, since the same data can now have another catalog.
    training = {
        "filter": origin.get("filter", {}),
        "split": origin.get("split", {}),
        "without": origin.get("without", []),
        "is_tuned": origin.get("searched", False),
        "migrated_params": origin.get("later_params"),
    }
    input_schema = migrate_version_2_columns(origin.get("columns"))
    metadata = {"training": training, "serialized_schema": input_schema}
    if "drift" in origin:
        drift = origin["drift"]
        metadata["full_fit_size"] = {
            "pair_count": drift["fitted_pairs"],
            "item_count": drift["fitted_items"],
        }
    return metadata
