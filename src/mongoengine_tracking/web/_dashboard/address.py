"""The query string, which holds all that a view shows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from urllib.parse import parse_qsl, urlencode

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
    per2: str = ""  # With `key2`, one key of an aggregate that is crossed with `per`.
    key2: str = ""
    tracker: str = ""
    list: str = ""  # A ranking to show in full, with `q`, `order`, `sort` and `page`.
    q: str = ""
    order: str = ""
    sort: str = ""
    page: str = ""

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Address":
        return cls(*(query.get(field.name, "") for field in fields(cls)))

    @classmethod
    def submitted(cls, form: Mapping[str, str]) -> "Address":
        """Return where a form leads: its `view`, changed by what was typed.

        The view is sent as one encoded query, since a browser changes the line breaks of a field.
        """
        view = dict(parse_qsl(form["view"].removeprefix("?")))
        if form.get("first") or form.get("last"):
            view.pop("days", None)
        return cls.of(view | {name: form[name] for name in form})

    @property
    def open_keys(self) -> Sequence[tuple[str, str]]:
        """Each aggregate that is open, with its key."""
        both = [(self.per, self.key), (self.per2, self.key2)]
        return [(aggregate, key) for aggregate, key in both if aggregate]

    def with_keys(self, keys: Sequence[tuple[str, str]]) -> "Address":
        per, key = keys[0] if keys else ("", "")
        per2, key2 = keys[1] if len(keys) > 1 else ("", "")
        return replace(self, per=per, key=key, per2=per2, key2=key2)

    def without_key(self, aggregate: str) -> "Address":
        return self.with_keys([(name, key) for name, key in self.open_keys if name != aggregate])

    def link(self, **changes: str) -> str:
        """Return the query of this view with some changes. Any change leads to its first page."""
        parameters = asdict(self) | {"page": ""} | changes
        return "?" + urlencode({name: text for name, text in parameters.items() if text})

    def opened(self, **changes: str) -> str:
        """Return the query that shows all of a source's trackers, and no full ranking."""
        return self.link(tracker="", list="", q="", order="", sort="", **changes)

    @property
    def page_number(self) -> int:
        text = self.page or "1"
        if not (text.isdecimal() and len(text) <= 6 and int(text)):
            raise InputError("page must be a number from 1 to 999,999.")
        return int(text)
