"""Merging writes in memory, and sending each exactly once."""
