"""Old days, moved out of their holders into chunks in a side collection."""
