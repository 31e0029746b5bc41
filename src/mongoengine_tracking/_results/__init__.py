"""The values that readers return. Nothing in this folder talks to MongoDB."""
