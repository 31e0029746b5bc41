"""A read-only dashboard. It has no calendar or arithmetic of its own, and uses the core's.

A *source* is one argument of `dashboard()`: a tracked model, a rollup, a website, a tail or a live
counter. The page has a *panel* for each tracker of a model or a rollup, and one for each other
source. A tracker's panel shows a *report*: figures, a chart and rankings. The *address* is the
page's query string. A visitor *opens* a document or a key by its link, which narrows the reports.

A request goes through the modules in this order:

- `app` authorizes the request, in whichever framework.
- `sources` applies the application's `scope` and gives the panels that the request may see.
- `pages` routes the request and renders the templates. `address` parses its query string, and
  `outages` checks that the database answers.
- `report` narrows a tracker to what the address names. `overview`, `chart` and `rankings` read it.
- `website` reads the further figures of a website's panel, which covers all of its trackers.
- `wording` turns the results into text, and `export` turns them into CSV.
"""

from .app import Dashboard, dashboard

__all__ = ["Dashboard", "dashboard"]
