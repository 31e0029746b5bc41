"""Time zones, dates and calendar periods. Nothing here talks to MongoDB.

The modules share these terms:

- An *instant* is a number of seconds since 1970-01-01 00:00 UTC.
- A *day* is a number of days since 1970-01-01. It is a local day if a zone comes with it.
- A *span* is a range of instants that includes its start and excludes its end.
- A *clock hour* is an hour as a zone's clocks show it. In India it starts at half past a UTC hour.
- A *slot* is the smallest stretch of time that counts are stored for. See `slots.py`.
"""
