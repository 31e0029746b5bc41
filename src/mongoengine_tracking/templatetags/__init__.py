"""Django finds the `tracking` filters here when `mongoengine_tracking` is in `INSTALLED_APPS`."""
