"""The mapping between the ids of users, items or tags and their integer indices."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Ints, Strings


@storable("tagrec.id index")
@dataclass(frozen=True, eq=False)
class IdIndex:
    """Ids in the order of their indices. The first `trained_count` were in the full fit."""

    ids: Strings
    trained_count: int

    def __post_init__(self) -> None:
        if not 0 <= self.trained_count <= len(self.ids):
            raise ValueError(f"trained_count={self.trained_count} exceeds its {len(self.ids)} ids")

    @classmethod
    def from_ids(cls, ids: Strings) -> Self:
        """Create an index in which all of `ids` are trained."""
        return cls(ids, len(ids))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def index_by_id(self) -> dict[str, int]:
        """The index of each id. An id that occurs twice has its later index."""
        return dict(zip(self.ids, itertools.count()))

    def find_indices(self, ids: Iterable[str]) -> Ints:
        """Return the index of each of `ids`, or -1 for an unknown one."""
        return np.fromiter(map(self.index_by_id.get, ids, itertools.repeat(-1)), np.int32)

    def extend(self, ids: Strings) -> Self:
        """Return an index with `ids` appended as untrained."""
        if not len(ids):
            return self
        return type(self)(np.concatenate([self.ids, ids]), self.trained_count)
