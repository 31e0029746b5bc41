"""What a read over many holders covers, and how its results are ranked."""

from __future__ import annotations

import re
from typing import Any, Literal, NamedTuple

from .collections import ModelCollections
from .documents import Doc
from .format import TrackerFormat
from .selection import Selection

# What a read keeps apart. With `None`, it merges everything.
Group = Literal["owner", "key"] | None


class Scope(NamedTuple):
    """One tracker of some `documents`, or else of one owner: its total, or its rows of `ns`."""

    collections: ModelCollections
    fmt: TrackerFormat
    documents: Selection | None
    owner_id: Any = None
    ns: str | None = None
    key: str | None = None
    containing: str | None = None

    @property
    def keys(self) -> Doc:
        """The condition on a row's key."""
        if self.containing:
            return {
                "key": {
                    "$regex": re.escape(self.containing).replace("\0", r"\x00"),
                    "$options": "i",
                }
            }
        return {} if self.key is None else {"key": self.key}


class Ranking(NamedTuple):
    """Largest first, by one span's figure or by its rise over a second's. Ties go by id or key."""

    limit: int | None
    nothing: Any  # The figure of an empty group, which is left out, or with `zeros` comes last.
    zeros: bool = False
    at_least: Any = None
