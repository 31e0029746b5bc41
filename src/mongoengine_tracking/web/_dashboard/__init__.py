"""A read-only dashboard. Its calendar, its kinds and its sums are those of the core."""

from .app import Dashboard, dashboard

__all__ = ["Dashboard", "dashboard"]
