"""The parts for web applications, which need the `web` extra.

`Website` counts page views, and `dashboard()` shows counts. `collector()` records other events that
browsers post. `LiveStats` and `AsgiLiveStats` count requests. `is_visit()` and `is_crawler()` tell
people from bots.
"""

try:
    import crawlerdetect  # noqa: F401
    import itsdangerous  # noqa: F401
    import jinja2  # noqa: F401
    import limits  # noqa: F401
    import ua_parser  # noqa: F401
    import werkzeug  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"mongoengine_tracking.web needs {error.name}, which comes with the 'web' extra: "
        "install mongoengine-tracking[web]."
    ) from error

from ._collector import collector
from ._dashboard import Dashboard, dashboard
from ._middleware import AsgiLiveStats, LiveStats
from ._requests.visitors import is_crawler, is_visit
from ._website import Website

__all__ = [
    "AsgiLiveStats",
    "Dashboard",
    "LiveStats",
    "Website",
    "collector",
    "dashboard",
    "is_crawler",
    "is_visit",
]
