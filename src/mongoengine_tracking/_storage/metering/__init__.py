"""Writes that must not count twice or pass a limit: `once=`, `refund`, `consume` and `merge`.

None of them uses a transaction. Each reads what is stored, and then sends an update with a `Guard`,
whose filter matches only while that read still holds. If the filter does not match, nothing is
written, and the call reads again (contention.py).

    once.py          a write with an idempotency key, and its refund
    ledger.py        where those keys are stored
    corrections.py   what `set`, `erase` and `clear` do to those keys
    quotas.py        a write that is made only within limits
    merging.py       adding all of one tracker to another
    merge_source.py  reading the tracker that is merged, and telling whether it has changed
    old_merges.py    finding the sources that an earlier stored format merged

docs/format.md shows the stored fields.
"""
