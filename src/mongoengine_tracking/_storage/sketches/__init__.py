"""The layout of unique counts and histograms, which keeps each slot in a document of its own.

layout.py    `InSlots` and its store, which write, compact and erase slots
codec.py     what each kind of sketch supplies
scanning.py  reading slots
"""
