"""How amounts become stored fields, and stored fields become amounts. Nothing here does I/O.

format.py         the names of a tracker's fields, and its projections and updates
codec.py          converting between one amount and its cell
counter_codec.py  the same for a counter, in the format of the gem Trackoid
decoding.py       turning a holder's days into timelines and sums
request.py        which slots and sums a read wants, and the answer that it gets
"""
