"""Django finds the `tracking` filters here when the package is in `INSTALLED_APPS`."""
