"""Write the pages of the reference from the docstrings: `tox -e reference`.

With `--check`, write nothing, and fail if a page is out of date.
"""

import re
import sys
from pathlib import Path

import griffe
import griffe2md

FOLDER = Path(__file__).parent

# For each page: its title, and the objects on it, by their paths inside the package.
PAGES = {
    "declaring": (
        "Declaring trackers, and settings",
        [
            "_mixin.Tracking",
            "_kinds.counter.track",
            "_kinds.gauge.gauge",
            "_kinds.unique.unique",
            "_kinds.histogram.histogram",
            "_api.aggregates.aggregate",
            "_configure.configure",
            "_time.settings.use_timezone",
        ],
    ),
    "writing": (
        "Writing",
        [
            "_kinds.counter.Counter",
            "_kinds.gauge.Gauge",
            "_kinds.unique.Unique",
            "_kinds.histogram.Histogram",
            "_api.tracker.Tracker",
            "_api.quotas.Quota",
            "_api.quotas.Usage",
            "_storage.buffer.blocks.buffered",
            "_storage.buffer.process.flush",
        ],
    ),
    "reading": (
        "Reading",
        [
            "_api.reader.Reader",
            "_results.day.Day",
            "_results.series.Series",
            "_kinds.gauge.Reading",
            "_kinds.gauge.ReadingSeries",
            "_kinds.unique.UniqueSeries",
            "_kinds.histogram.Percentile",
            "_kinds.histogram.PercentileSeries",
        ],
    ),
    "reports": (
        "Many documents, breakdowns and rankings",
        [
            "_api.model_tracker.ModelTracker",
            "_mongoengine.queryset.TrackedQueries.with_tracking",
            "_api.views.Across",
            "_api.views.Breakdown",
            "_api.views.KeyCounter",
            "_api.views.Groups",
            "_api.aggregates.Keys",
            "_api.ranking.Ranker",
            "_api.ranking.Ranking",
        ],
    ),
    "events": ("Events", ["events"]),
    "web": (
        "Websites, the dashboard, the collector and middleware",
        [
            "web.Website",
            "web.dashboard",
            "web.Dashboard",
            "web.is_visit",
            "web.is_crawler",
            "web.collector",
            "web.LiveStats",
            "web.AsgiLiveStats",
        ],
    ),
    "django-filters": ("Django filters", ["templatetags.tracking"]),
    "testing": ("The pytest plugin", ["testing"]),
}
# The classes whose constructors applications call. Their entries show a signature.
CONSTRUCTED_IN = ("mongoengine_tracking.events.", "mongoengine_tracking.web.")

CONFIG = {
    "members": False,
    "inherited_members": False,
    "show_bases": False,
    "show_root_full_path": False,
    "summary": False,
    "line_length": 96,
}


def render(obj, name, level):
    """Return one entry. Types are left out, because the docstrings give them in words."""
    if obj.is_attribute:
        obj.annotation = None
    elif obj.is_function:
        obj.returns = None
    if obj.is_class or obj.is_function:
        for parameter in obj.parameters:
            parameter.annotation = None
    for section in obj.docstring.parsed:
        if section.kind is griffe.DocstringSectionKind.raises:
            for error in section.value:
                error.annotation = str(error.annotation)

    has_signature = obj.is_function or (obj.is_class and obj.path.startswith(CONSTRUCTED_IN))
    config = CONFIG | {
        "heading_level": level,
        "separate_signature": has_signature,
        "merge_init_into_class": has_signature,
    }
    text = griffe2md.render_object_docs(obj, config, format_md=True)
    text = text.replace(f"`{obj.name}`", f"`{name}`", 1)
    # An attribute's name would link to an anchor that these pages do not have, and show its type.
    text = re.sub(r"\[(\*\*\w+\*\*)\]\(#.*?\)( \(<code>.*?</code>\))?", r"\1", text)
    # Without a type, the result is a list of one item that begins with a dash.
    return text.replace("**Returns:**\n\n- \N{EN DASH} ", "**Returns:** ")


def members_of(cls, listed):
    """Yield a class's documented members, except those of a base that has its own entry."""
    for name, member in (cls.members | cls.inherited_members).items():
        member = member.final_target if member.is_alias else member
        is_public = not name.startswith("_") or name in ("__call__", "__getitem__")
        is_elsewhere = member.parent is not cls and member.parent.path in listed
        if is_public and member.docstring and not is_elsewhere:
            yield member


def entries_of(obj, listed):
    if obj.is_alias:
        obj = obj.final_target
    if obj.is_module:
        yield obj.docstring.value + "\n"
        for member in obj.members.values():
            if member.is_public and not member.is_module and member.docstring:
                yield from entries_of(member, listed)
        return
    yield render(obj, obj.name, level=2)
    if obj.is_class:
        for member in members_of(obj, listed):
            yield render(member, f"{obj.name}.{member.name}", level=3)


def main():
    package = griffe.load(
        "mongoengine_tracking",
        search_paths=[FOLDER.parent.parent / "src"],
        docstring_parser="google",
        docstring_options={
            "returns_multiple_items": False,
            "returns_named_value": False,
            "warn_missing_types": False,
        },
    )
    listed = {package[path].path for _, paths in PAGES.values() for path in paths}
    for name, (title, paths) in PAGES.items():
        parts = [
            "<!-- generate.py writes this page from the docstrings. Do not edit it. -->\n",
            f"# {title}\n",
            "This page is a part of the [reference](../reference.md), which also has the "
            "[models that the examples use](../reference.md#the-models-in-the-examples).\n",
        ]
        for path in paths:
            parts += entries_of(package[path], listed)
        page = FOLDER / f"{name}.md"
        text = "\n".join(parts)
        if "--check" not in sys.argv:
            page.write_text(text, encoding="utf-8")
        elif page.read_text(encoding="utf-8") != text:
            sys.exit(f"{page} is out of date. Run: tox -e reference")


if __name__ == "__main__":
    main()
