"""The interface that trackers call. `in_document/` and `sketches/` each implement it.

store.py    `StorageLayout`, and `TrackerStore`, which is one tracker of one document
cache.py    what an instance knows of a tracker without a query
erasing.py  `erase` and `clear` over a queryset
"""
