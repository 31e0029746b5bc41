"""Where the idempotency keys of `once=` are stored. `metering/` has the calls that use the keys.

ledger.py       the log of recent keys in a document, and its overflow
corrections.py  what `set`, `erase` and `clear` do to the keys
"""
