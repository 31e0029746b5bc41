"""How amounts are stored, and the commands that are sent to MongoDB. Nothing here knows of models.

These terms are used throughout the package:

- A *slot* is the smallest stretch of time that is stored: an hour, or a part of an hour. A slot is
  identified by its *start*, in seconds since 1970.
- An *amount* is what one slot holds, such as a counter's number or a gauge's summary of readings.
- The *owner* is the application's document, such as a page.
- A *row* is a document in a separate collection. It holds an owner's amounts for one key of one
  aggregate, such as the key "firefox" of the aggregate "browsers". The amounts that the owner has
  apart from any key are the tracker's *total*.
- A *sketch* is an amount that is too large to keep in the owner: a set of unique ids, or a
  histogram. Each slot of a sketch is a document in a separate collection.
- A *side document* is a row, or a slot of a sketch.
- A *chunk* is a document with old days that were archived out of an owner or a row.
- A *holder* is any mapping that has a tracker's fields: an owner, a row, a chunk, or the entry of
  an embedded document (a *child*) in its owner.

To follow `page.visits.inc()`, read `store.py`, `write.py`, `document_store.py`, `commit.py`,
`refs.py` and `gateway.py`. To follow `page.visits.last_days(7)`, read `request.py`,
`document_store.py`, `cache.py`, `snapshot.py` and `decoding.py`. `format.py` shows what is stored.
"""
