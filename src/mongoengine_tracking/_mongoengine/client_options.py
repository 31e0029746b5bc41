"""The options of an application's connection that still make sense on another server."""

from urllib.parse import parse_qsl

from mongoengine import connection

# These decide what the application reads, writes and hears. The others, such as credentials, TLS,
# concerns and timeouts, describe its own deployment. PyMongo ignores the case of their names.
_PORTABLE = {
    "datetime_conversion",
    "document_class",
    "event_listeners",
    "server_api",
    "type_registry",
    "tz_aware",
    "tzinfo",
    "unicode_decode_error_handler",
    "uuidrepresentation",
}


def portable_options(alias: str) -> dict[str, object]:
    """Return them from an alias's URI and arguments, or none if the alias is not registered."""
    settings = connection._connection_settings.get(alias)
    if settings is None:
        return {}
    given: list[tuple[str, object]] = []
    for host in settings["host"]:
        given.extend(parse_qsl(host.partition("?")[2]))
    given.extend(settings.items())  # Last, because an argument overrides the URI.
    return {name.lower(): value for name, value in given if name.lower() in _PORTABLE}
