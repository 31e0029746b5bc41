"""The two layouts of the Ruby gem: its hash of hours, and the one before 0.3."""
