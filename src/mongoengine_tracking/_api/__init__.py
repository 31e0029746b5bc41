"""What an application touches, written once for every kind of tracker."""
