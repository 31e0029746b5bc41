"""Staying correct when a signal handler interrupts the library.

deferring.py  postponing the work of a handler that has interrupted the buffer
locks.py      a lock that is released even if a handler raises
"""
