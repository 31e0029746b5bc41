"""What readers return, and the readers themselves. Nothing here talks to MongoDB."""
