"""Zones, dates and slots. Nothing here talks to MongoDB.

An *instant* is seconds since 1970 UTC, and a *day* is days since 1970-01-01.
"""
