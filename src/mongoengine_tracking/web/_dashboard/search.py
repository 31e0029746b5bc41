"""Finding typed text in names as a page shows them."""

import unicodedata

from ...errors import InputError
from .wording import ELLIPSIS

LONGEST_SEARCH = 1000


class Search:
    """Ignores what a reader cannot tell apart or would not type: case, and runs of white space."""

    def __init__(self, typed: str) -> None:
        if len(typed) > LONGEST_SEARCH:
            raise InputError(
                f"A search has at most {LONGEST_SEARCH:,} characters, and this one has "
                f"{len(typed):,}. Search for a part of the name."
            )
        self._text = _folded(typed)
        # A long name is shown without its middle, and may have been copied from the page.
        self._parts = self._text.split(ELLIPSIS)

    def is_in(self, name: str) -> bool:
        folded = _folded(name)
        return all(part in folded for part in self._parts)

    def equals(self, name: str) -> bool:
        return _folded(name) == self._text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())
