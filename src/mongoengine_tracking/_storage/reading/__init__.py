"""Fetching documents, rows and chunks in order to answer a request.

snapshot.py   answering from one holder, together with its archived days
scanning.py   answering from many holders
scope.py      which documents and rows a read covers
selection.py  reading each document of a queryset exactly once
"""
