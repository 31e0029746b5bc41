"""How amounts are stored, and the commands that are sent to MongoDB. Nothing here knows of models.

The folders form layers, and each folder's `__init__.py` lists its files. docs/architecture.md shows
the layers, and defines the terms that all of them use, such as *slot*, *owner*, *row* and *holder*.
"""
