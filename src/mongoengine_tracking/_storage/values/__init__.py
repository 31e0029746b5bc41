"""Helpers for BSON values and for aggregation expressions. Nothing here sends a command.

bson_values.py    types, and small functions on documents and values
expressions.py    builders for the expressions that work on stored hashes
lazy_document.py  documents that stay as bytes until they are read
type_registry.py  keeping the application's type codecs away from counts
"""
