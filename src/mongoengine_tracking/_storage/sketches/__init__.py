"""The layout of unique counts and histograms: one open document for each key, and its packs.

layout.py      `InPacks` and its store, through which writes and reads arrive
codec.py       what each kind of sketch supplies
contents.py    how slots are encoded, in a log and in a pack
documents.py   the open document, which has a log and a list of packs
packs.py       making, fetching and deleting packs, and swapping them into a list
packing.py     moving a log into packs, and which packs are joined
pieces.py      fetching what many keys have stored, while other processes change it
scanning.py    answering a request
erasing.py     removing a span of time
converting.py  moving the slots of formats 2 and 3 into packs
"""
