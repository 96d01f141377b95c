"""The `data` section of a config."""

from typing import Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationInfo, field_validator, model_validator

from tagrec_cli.data.context import TIME_FEATURES
from tagrec_cli.data.dataset import Target
from tagrec_cli.io.file_spec import (
    POSITION_FORMAT,
    InteractionsFile,
    ItemsFile,
    TableFile,
    TagsFile,
    UsersFile,
)
from tagrec_cli.support.errors import suggest_name
from tagrec_cli.support.schema import Section


class FilterSpec(Section):
    """The `data.filter` section of a config."""

    min_user: int = Field(1, ge=1, description="Drop users with fewer interactions.")
    min_item: int = Field(
        1, ge=1, description="Drop items with fewer interactions. Items are filtered before users."
    )
    repeat: bool = Field(
        False, description="Repeat both filters until nothing changes (k-core filtering)."
    )
    min_value: float | None = Field(
        None, description="Ranking only: a user-item pair with a lower value is not a positive."
    )
    values: Literal["amounts", "ratings"] | None = Field(
        None,
        description="How repeated interactions of a pair are aggregated: `amounts` are summed, "
        "and of `ratings` the latest is kept. Default: inferred from the column's name.",
    )
    max_tags: int | None = Field(
        None, ge=1, description="Keep only this many tags: the most frequent in training."
    )


class DataSpec(Section):
    """The `data` section of a config: a built-in dataset, or the user's files."""

    dataset: str | None = Field(None, description="A built-in dataset.")
    words: bool = Field(
        False, description="`citeulike-a` only: use the words of title and abstract as tags."
    )
    context: list[str] | None = Field(
        None, description="The context features of a built-in dataset to use."
    )
    attributes: bool | list[str] = Field(
        False,
        description="The user and item attributes of a built-in dataset to use, or `true` for all.",
    )
    time_features: list[str] = Field(
        [],
        description="Context features to derive from the `time` of your own file: "
        f"{', '.join(TIME_FEATURES)}.",
    )
    interactions: InteractionsFile | None = Field(
        None, description="Your own file, instead of `dataset`."
    )
    tags: TagsFile | list[TagsFile] | None = Field(
        None, description="Your own tags: one file, or a list."
    )
    users: UsersFile | None = Field(None, description="Your own users' attributes.")
    items: ItemsFile | None = Field(
        None,
        description="Your catalog: every item in it, with names, attributes, text and embeddings.",
    )
    allow_seen: bool = Field(
        False,
        description="Repeat consumption: items in a user's history are recommended and tested too.",
    )
    target: Target = Field(
        "item", description="With `tag`, models [rank the tags](#tag-suggestions) for an item."
    )
    filter: FilterSpec = FilterSpec()

    @property
    def tag_files(self) -> list[TagsFile]:
        if isinstance(self.tags, list):
            return self.tags
        return [self.tags] if self.tags else []

    @model_validator(mode="before")
    @classmethod
    def _use_tags_as_interactions(cls, keys: Any) -> Any:
        """For the target "tag", default `interactions` to the first file of users' tags on items.

        That target does not use the interactions.
        """
        if not isinstance(keys, dict) or keys.get("target") != "tag":
            return keys
        if keys.get("dataset") or keys.get("interactions"):
            return keys
        files = keys["tags"] if isinstance(keys.get("tags"), list) else [keys.get("tags")]
        shared_keys = {*TableFile.model_fields, "user", "item", "whole_ids"}
        for file in files:
            if isinstance(file, dict) and {"user", "item"} <= file.keys():
                interactions = {key: value for key, value in file.items() if key in shared_keys}
                return keys | {"interactions": interactions}
        raise ValueError(
            "the target 'tag' needs a 'dataset', or 'tags' with both a user and an item"
        )

    @field_validator("tags", mode="before")
    @classmethod
    def _validate_tags(cls, tags: Any, info: ValidationInfo) -> Any:
        """Validate against only the matching member of the union, so that errors are specific."""
        if tags is None:
            return None
        expected_type = list[TagsFile] if isinstance(tags, list) else TagsFile
        return TypeAdapter(expected_type).validate_python(tags, context=info.context)

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        """Require exactly one of `dataset` and `interactions`, and only keys that apply to it."""
        if (self.dataset is None) == (self.interactions is None):
            raise ValueError("give either 'dataset' or 'interactions'")
        if self.dataset and (self.tags or self.users or self.items):
            raise ValueError(
                "'tags', 'users' and 'items' require 'interactions' instead of 'dataset'"
            )
        if self.interactions and self.attributes:
            raise ValueError(
                "'attributes' requires 'dataset'; "
                "list the attributes of your own files under 'users' and 'items'"
            )
        if self.interactions and self.context is not None:
            raise ValueError(
                "'context' requires 'dataset'; list the context columns of your own file under "
                "'interactions', and see also 'time_features'"
            )
        has_context_columns = self.interactions and self.interactions.context
        if self.target == "tag" and (self.context or self.time_features or has_context_columns):
            raise ValueError("with the target 'tag', the only context is the tagged item")
        if self.words and self.dataset != "citeulike-a":
            raise ValueError("'words' requires the dataset 'citeulike-a'")
        return self

    @model_validator(mode="after")
    def _validate_time_features(self) -> Self:
        """Require a `time` column, and feature names that are known and unique."""
        for index, name in enumerate(self.time_features):
            if not self.interactions:
                raise ValueError(
                    "'time_features' requires 'interactions'; "
                    "list a dataset's features under 'context'"
                )
            if name not in TIME_FEATURES:
                raise ValueError(
                    f"'time_features' has the unknown feature '{name}'. "
                    f"{suggest_name(name, TIME_FEATURES)}"
                )
            if self.interactions.time is None:
                raise ValueError("'time_features' needs a 'time' column under 'interactions'")
            if self.interactions.date_format == POSITION_FORMAT:
                raise ValueError(
                    f"'time_features' needs dates, but 'date_format: {POSITION_FORMAT}' has none"
                )
            if name in (*self.interactions.context, *self.time_features[:index]):
                raise ValueError(
                    f"'time_features' has '{name}', which is already a context feature"
                )
        return self
