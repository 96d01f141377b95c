"""The value formats that the column parsers consult and record while one table is read."""

from dataclasses import dataclass, field
from typing import Any

from tagrec_cli.io.input_schema import ResolvedFormats


@dataclass
class ValueFormats:
    """The `defaults` for ambiguous values, and the formats that the parsers have `resolved`.

    The keys of `resolved` are the fields of `ResolvedFormats`.
    """

    defaults: ResolvedFormats = field(default_factory=ResolvedFormats)
    resolved: dict[str, Any] = field(default_factory=dict)

    def record(self, key: str, value: object) -> None:
        """Record a detected format. Columns that disagree leave `key` unresolved."""
        self.resolved[key] = value if self.resolved.get(key, value) == value else None
