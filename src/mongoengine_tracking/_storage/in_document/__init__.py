"""The layout of counters and gauges, whose amounts are kept in the application's own document.

layout.py            `InDocument`, which says where a write's amounts go
document_store.py    the store of one tracker, which keeps the instance's cache in step
child_store.py       the same for a tracker of an embedded document
total_field.py       the same for a counter with a `total_field`
finding_erasable.py  finding the documents that an erase over a queryset has to change
migrating.py         converting the counts of the gem Trackoid before its version 0.3
"""
