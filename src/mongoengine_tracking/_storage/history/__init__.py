"""Archiving, which moves a tracker's old days out of a document so that the document stays small.

The archived days of an owner or a row are its *history*. They are stored in a side collection, as
*chunks* of up to 32 days. `upkeep.py` decides when a write also archives, `archiving.py` moves the
days, and `chunks.py` finds, restores and deletes chunks.
"""
