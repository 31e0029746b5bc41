"""Amounts that are too large for their document, so each slot is a document of its own."""
