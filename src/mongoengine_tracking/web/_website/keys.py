"""The keys that a view counts under, and the limit on how many keys an hour may have."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from urllib.parse import parse_qsl

import pytz
import ua_parser

from ...events._batch import OTHER_KEY
from .views import View, host_of

DIMENSIONS = "pages", "referrers", "campaigns", "countries", "devices", "browsers"
MAX_KEY_LENGTH = 500
_DIRECT = "(direct)"
_UNKNOWN = "(unknown)"

# A view's key in each dimension. A dimension in which the view has no key is left out.
Keys = dict[str, str]


def keys_of(view: View, own_hosts: Collection[str], country: object) -> Keys:
    """Return a view's keys. `country` is what the application's function returned, if anything."""
    tags = {name: value.strip() for name, value in parse_qsl(view.query)}
    keys = {"pages": "/" + view.path.lstrip("/")}

    source = _source_name(tags.get("utm_source", "")) or _source_name(tags.get("ref", ""))
    referrer = host_of(view.referrer)
    if source:
        keys["referrers"] = source
    elif not referrer:
        keys["referrers"] = _DIRECT
    elif referrer != view.host and referrer not in own_hosts:
        keys["referrers"] = referrer
    if campaign := tags.get("utm_campaign"):
        keys["campaigns"] = campaign

    keys["countries"] = _country_code(country) or _countries_by_zone().get(view.zone, _UNKNOWN)
    keys["devices"] = _device(view)
    keys["browsers"] = _browser(view.agent)
    return {dimension: key[:MAX_KEY_LENGTH] for dimension, key in keys.items()}


def _source_name(tag: str) -> str:
    """Return the referrer that a tag names. Some links give a whole URL, with its own query."""
    return host_of(tag) or tag.partition("?")[0].lower().removeprefix("www.")


# Countries

# Older names of zones, which the time zone database now leads to a zone of another country, or
# which never named a country.
_COUNTRIES_OF_OLD_ZONES = {
    "Africa/Asmera": "ER",
    "Africa/Timbuktu": "ML",
    "America/Coral_Harbour": "CA",
    "America/Virgin": "VI",
    "Antarctica/South_Pole": "AQ",
    "Atlantic/Jan_Mayen": "SJ",
    "Iceland": "IS",
    **dict.fromkeys(["Pacific/Ponape", "Pacific/Truk", "Pacific/Yap"], "FM"),
    **dict.fromkeys(["CET", "EET", "EST", "MET", "MST", "WET"], _UNKNOWN),
}


def _country_code(value: object) -> str | None:
    """Return a country's code, or `None` for anything else, such as the "XX" of a CDN."""
    code = value.strip().upper() if isinstance(value, str) else ""
    is_kosovo = code == "XK"  # Its code is in common use, but is not in the standard.
    return code if code and (is_kosovo or code in pytz.country_names) else None


@cache
def _countries_by_zone() -> dict[str, str]:
    countries = {zone: code for code, zones in pytz.country_timezones.items() for zone in zones}
    # Browsers still report older names, such as Asia/Calcutta. Each is a link to today's name.
    database = (files("pytz") / "zoneinfo" / "tzdata.zi").read_text("utf-8")
    for zone, old_name in re.findall(r"^L (\S+) (\S+)", database, re.MULTILINE):
        if zone in countries:
            countries.setdefault(old_name, countries[zone])
    return countries | _COUNTRIES_OF_OLD_ZONES


# Devices and browsers

_DESKTOP_SYSTEM = re.compile("Windows NT|Macintosh|X11|CrOS")
# The parser has a family for each browser on each platform, such as "Chrome Mobile iOS".
_PLATFORM_IN_FAMILY = re.compile(r"^Mobile ?| (Mobile|iOS|WebView|UI/WKWebView)\b")
# For an app that it does not know, the parser copies any amount of the agent into the family.
_BROWSER_NAME = re.compile(r"[A-Za-z][A-Za-z .-]{1,29}")


def _device(view: View) -> str:
    """Tell the kind of device by the words that browsers' makers document for the purpose."""
    agent = view.agent
    # An iPad asks for pages as a Mac does, and only its touch screen gives it away.
    if "iPad" in agent or ("Macintosh" in agent and view.has_touch_screen):
        return "tablet"
    if "Mobi" in agent or "iPhone" in agent or "Opera Mini" in agent:
        return "mobile"
    if "Android" in agent:
        return "tablet"
    return "desktop" if _DESKTOP_SYSTEM.search(agent) else _UNKNOWN


@lru_cache(maxsize=1024)
def _browser(agent: str) -> str:
    parsed = ua_parser.parse_user_agent(agent)
    name = _PLATFORM_IN_FAMILY.sub("", parsed.family) if parsed else ""
    return name if _BROWSER_NAME.fullmatch(name) else _UNKNOWN


# The limit on keys

# An import's lines may be a little out of order, so more than the latest hour is remembered.
_REMEMBERED_HOURS = 4


class KeyLimit:
    """Limits the different keys that this process counts by name in each hour.

    Each key takes two documents in the database, and a client can invent any number of keys. A
    limit on the keys of all time would let one flood shut out every later page.

    Args:
        max_keys: The most keys of one dimension. Two crossed dimensions have twice as many pairs.
        crosses: The pairs of crossed dimensions.
    """

    def __init__(self, max_keys: int, crosses: Sequence[tuple[str, str]]) -> None:
        self._max_keys = max_keys
        self._crosses = crosses
        self._admitted_in = lru_cache(_REMEMBERED_HOURS)(self._new_hour)

    def apply(self, keys: Keys, hour: int) -> bool:
        """Put "(other)" in place of each new key that is past a limit. Return whether any was."""
        admitted = self._admitted_in(hour)
        is_past_limit = False
        for dimension, key in keys.items():
            if not _admit(key, admitted[dimension], self._max_keys):
                keys[dimension], is_past_limit = OTHER_KEY, True
        for first, second in self._crosses:
            pair = keys.get(first), keys.get(second)
            if None in pair or OTHER_KEY in pair:
                continue  # The limits on single keys already limit the pairs with "(other)".
            if not _admit(pair, admitted[first, second], 2 * self._max_keys):
                keys[second], is_past_limit = OTHER_KEY, True
        return is_past_limit

    @staticmethod
    def _new_hour(hour: int) -> dict[Hashable, set[int]]:
        """Return the hashes of an hour's keys, by their dimension or their two dimensions."""
        return defaultdict(set)


def _admit(key: Hashable, admitted: set[int], limit: int) -> bool:
    if len(admitted) < limit:
        admitted.add(hash(key))
    return hash(key) in admitted
