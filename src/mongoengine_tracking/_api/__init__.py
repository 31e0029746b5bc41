"""The classes that an application uses, written once for every kind of tracker."""
