"""Archiving, which moves a tracker's old days out of a document so that the document stays small.

The archived days of an owner or a row are its *history*. They are stored in a side collection, as
*chunks* of up to 32 days. `writing/upkeep.py` decides when a write also archives.

    archiving.py  choosing the days that are due, and moving those days
    chunks.py     finding, restoring and deleting chunks
"""
