"""Connects trackers to MongoEngine's documents, fields and querysets.

Only this package uses or overrides MongoEngine's private names. Its modules share these terms:

- A *model* is a `Document` or `EmbeddedDocument` class. An *instance* is an object of a model,
  and a *stored document* is what MongoDB holds.
- A *child* is an embedded document whose model has trackers. Its *root* is the top-level document
  that contains the child and stores the child's counts.
- A *tracked field* is a field of a stored document that this library writes, such as
  `visits_data`. MongoEngine never sees tracked fields as data of the instance.
- A *side collection* holds what does not fit in the document: aggregate rows, sketches, archived
  days and `once` keys.

To follow a class definition, start in `schema.py`. To follow `page.visits`, start in `access.py`.
To follow a load or a save, start in `hooks.py`.
"""
