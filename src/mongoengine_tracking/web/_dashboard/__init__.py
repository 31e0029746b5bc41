"""A read-only dashboard. It uses only the public names of the rest of the package."""

from .app import Dashboard, dashboard

__all__ = ["Dashboard", "dashboard"]
