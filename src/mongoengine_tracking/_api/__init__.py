"""What an application touches: the mixin, the declarations and the trackers."""
