"""Writes that must not count twice or pass a limit: `once=`, `refund` and `consume`.

None of them uses a transaction. Each reads what is stored, and then sends an update with a `Guard`,
whose filter matches only while that read still holds. If the filter does not match, nothing is
written, and the call reads again.

    once.py         a write with an idempotency key, and its refund
    quotas.py       a write that is made only within limits
    quota_guard.py  the filter that keeps such a write exact while others count
"""
