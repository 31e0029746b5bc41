"""The buffer merges writes in memory, and later stores each merged write exactly once.

A write is buffered if its tracker has `buffer_seconds`, or if it is made inside a *block*, which
is one `with buffered():` statement. Each process has one `CollectionBuffer` for each collection.

The route of a buffered write
-----------------------------

1. `Store.add` asks `current_block` (blocks.py) for the block in force, and `buffer_of`
   (process.py) for the collection's buffer.
2. `CollectionBuffer.add` (collection.py) adds the amount to the document's `BufferedWrite`
   (writes.py), without I/O. That write is *open*, which means that it still accepts amounts.
   From its creation until it is stored or dropped, a write is listed in the buffer's *outbox*.

The route of a flush
--------------------

A flush begins when a block ends (blocks.py), when the timer fires (timer.py), when the buffer is
full, when the user calls `flush()`, before a command that must see the buffered counts, or when
the process exits (process.py).

3. `CollectionBuffer.flush` closes the open writes. A *closed* write never changes its amounts, so
   it can be sent any number of times. Later amounts go to a new open write.
4. `Sender.send` (sender.py) waits until no other thread is sending.
5. `Outbox.send` (outbox.py) puts the closed writes into batches, and gives each write a *stamp*:
   a rising sequence number, under a *writer's name* that only this outbox uses for the document.
6. `deliver` (delivery.py) sends a batch. Each update stores its stamp in the document, and matches
   only if the document does not have that stamp yet. So sending a write again is harmless.
7. The outbox removes each write that has *ended*, which means that it was stored or dropped. A
   stored write is replaced by the writes to its side documents (aggregate rows and sketch slots),
   which take steps 5 to 7 in the same flush. A write that failed but may yet succeed is *kept*
   in the outbox, and the timer tries it again.

The rule for signal safety
--------------------------

A signal handler may flush, write or raise in the middle of this code. Locks do not keep the
handler out, because it runs on the thread that holds them. CPython runs a handler only at a call
or a jump: when a function is entered or a built-in returns, when a loop goes round again and, in
Python 3.10, when a condition jumps over a branch. So a change to several fields has three steps:

1. Work out the new values in local variables. Calls are allowed here.
2. Check, in one `if`, that no handler has changed the fields meanwhile.
3. In the body of that `if`, store the values with statements that have no call, loop or branch.

A handler then sees all of the change or none of it. Comments that begin with "Signal safety" mark
these places. Do not add a call there, or turn the `if` into an early return, which needs a jump
to reach the stores. `tests/storage/test_signals.py` checks the rule. A lock that a `with` statement
takes comes from `new_lock`, which guards against a fault of Python 3.14.
"""
