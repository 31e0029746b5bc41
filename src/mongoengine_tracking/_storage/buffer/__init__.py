"""The buffer merges writes in memory, and later stores each merged write exactly once.

A write is buffered if its tracker has `buffer_seconds`, or if it is made inside a *block*, which
is one `with buffered():` statement. Each process has one `CollectionBuffer` for each collection.

    blocks.py      `buffered()`, and the block that is in force
    background.py  writes that never wait for the server, not even for room in the buffer
    process.py     the process's buffers, `flush()`, and the last flush at exit
    collection.py  one collection's buffer, which merges amounts and begins each flush
    writes.py      what waits in a buffer: the merged write of one document
    timer.py       the flush in the background
    sender.py      letting one thread send at a time
    outbox.py      the order in which a flush sends its writes, and their stamps
    delivery.py    sending one batch, so that no write is applied twice

docs/architecture.md follows a write and its flush through these files.
"""
