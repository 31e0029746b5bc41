"""What readers return. Nothing here talks to MongoDB."""
