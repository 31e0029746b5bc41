"""Writes that the server may decline: once for a key, within limits, or once for a source."""
