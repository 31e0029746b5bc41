"""Middleware that counts requests, a collector of browsers' events, and a dashboard."""

try:
    import jinja2  # noqa: F401
    import werkzeug  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"mongoengine_tracking.web needs {error.name}, which comes with the 'web' extra: "
        "install mongoengine-tracking[web]."
    ) from error

from ._collector import collector
from ._dashboard import Dashboard, dashboard
from ._middleware import AsgiLiveStats, LiveStats

__all__ = ["AsgiLiveStats", "Dashboard", "LiveStats", "collector", "dashboard"]
