"""The query string, which holds all that a view shows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from urllib.parse import urlencode

from ...errors import InputError

DOCUMENTS = "id"  # Names the ranking of documents, as no aggregate can have this name.


@dataclass(frozen=True)
class Address:
    """Each parameter as it was typed, so that a form can show a mistake for correction."""

    days: str = ""
    first: str = ""
    last: str = ""
    by: str = ""
    zone: str = ""
    source: str = ""
    id: str = ""  # One document of the source.
    per: str = ""  # With `key`, one key of an aggregate.
    key: str = ""
    tracker: str = ""
    list: str = ""  # A ranking to show in full, with `q`, `order` and `page`.
    q: str = ""
    order: str = ""
    page: str = ""

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Address":
        return cls(*(query.get(field.name, "") for field in fields(cls)))

    def given(self, **changes: str) -> dict[str, str]:
        return {name: text for name, text in asdict(replace(self, **changes)).items() if text}

    def link(self, **changes: str) -> str:
        """Return the query of this view with some changes. Any change leads to its first page."""
        return "?" + urlencode(self.given(**{"page": "", **changes}))

    def opened(self, **changes: str) -> str:
        """Return the query that shows all of a source's trackers, and no full ranking."""
        return self.link(tracker="", list="", q="", order="", **changes)

    @property
    def page_number(self) -> int:
        text = self.page or "1"
        if not (text.isdecimal() and len(text) <= 6 and int(text)):
            raise InputError("page must be a number from 1 to 999,999.")
        return int(text)
