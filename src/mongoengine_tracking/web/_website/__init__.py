"""`Website`, which counts page views in a rollup, and in the application's own documents.

A *view* is one showing of a page, and a *goal* is something that a visitor does on a page. Both
arrive in one of two ways: the application calls `count`, or `static/script.js` posts a *beacon*.

- `site` has the public class, and `endpoint` serves the script and checks its beacons.
- `counting` makes the writes for both.
- `views` reads a request or a beacon into a `View`, and `keys` turns a `View` into keys.
- `tokens` names trackers in signed text, so that a beacon can count in them.
"""

from .site import Website

__all__ = ["Website"]
