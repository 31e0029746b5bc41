"""The classes that users call, written once for every kind of tracker.

declarations.py   the attribute that `track()` and its siblings put on a model
options.py        the options that every kind is declared with
kind.py           what a kind tells the shared code
tracker.py        one document's tracker, such as `page.visits`
model_tracker.py  a tracker on its class, such as `Page.visits`
aggregates.py     `aggregate()`, and which rows a write or a merge covers
keys.py           turning values into keys
quotas.py         the periods that `consume` takes, and the `Quota` that it returns
reader.py         the readers, such as `last_days`
views.py          breakdowns, groups and `across`
ranking.py        `top` and `trending`
records.py        `records`
read.py           what one read is about
sources.py        where a read gets its data: one document, or a queryset
progress.py       reporting the progress of a long job
"""
