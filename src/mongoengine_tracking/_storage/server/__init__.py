"""Sending commands to MongoDB. Nothing here knows how amounts are encoded.

gateway.py      the wrapper around one PyMongo collection
mocked.py       the same for mongomock
collections.py  a model's collection, its side collections and their indexes
refs.py         finding and updating one stored document
rows.py         queries for aggregate rows
orphans.py      deleting the side documents of owners that are gone
sessions.py     the caller's session, and work that runs outside that session
failures.py     turning the server's errors into the library's errors
"""
