"""The stored format and every command sent to MongoDB. Nothing here knows about models."""
