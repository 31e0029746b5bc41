"""Jinja and Django."""

import jinja2
import pytest
from django.template import Context, Engine
from django.test import override_settings
from django.utils import timezone
from jinja2.sandbox import SandboxedEnvironment, SecurityError

from mongoengine_tracking import UsageError, configure, use_timezone
from mongoengine_tracking.events import LiveCounter, Rollup, Tail
from tests.support.helpers import ago, fresh
from tests.support.models import Meter, Page

pytestmark = pytest.mark.usefixtures("django_settings")


@pytest.fixture
def page(page):
    page.visits("Firefox").add(3, ago(10))
    page.visits("<b>").add(2)
    return page


def render(source, **context):
    return Engine.get_default().from_string("{% load tracking %}" + source).render(Context(context))


def test_jinja_calls_readers_and_leaves_a_sparkline_unescaped(page):
    source = "{{ page.visits.today }} {{ page.visits.last_days(2)|tojson }} {{ s.sparkline() }}"
    text = jinja2.Template(source, autoescape=True).render(page=page, s=page.visits.last_days())
    assert text.startswith("2 [0, 2] <svg")


def test_jinjas_sandbox_cannot_write(page):
    with pytest.raises(SecurityError):
        SandboxedEnvironment().from_string("{{ page.visits.inc() }}").render(page=page)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ page.visits.today }} {{ page.visits.sum }} {{ page.visits.last_days.max }}", "2 5 2"),
        ("{{ page.visits|last_days:2|join:',' }}", "0,2"),
        ("{{ page.visits|last_days:'2'|length }} {{ page.visits|last_hours|length }}", "2 24"),
        ("{{ page.visits|on:'2025-06-05' }} {{ page.visits|last_days:30|sum }}", "3 5"),
        ("{{ page.visits|on:'2025-06-04..2025-06-05'|join:',' }}", "0,3"),
        ("{{ page.visits|last_days:14|by:'week'|join:',' }}", "3,2"),
        ("{{ page.visits|in_zone:'Pacific/Kiritimati'|on:'2025-06-16' }}", "2"),
        ("{% for k, n in page.visits.browsers|top:1 %}{{ k }}={{ n }}{% endfor %}", "firefox=3"),
        ("{% for k, n in page.visits.browsers|top:'5,7' %}{{ k }}{% endfor %}", "&lt;b&gt;"),
        ("{% for d in page.visits|last_days:1 %}{{ d.date|date:'j M' }}{% endfor %}", "15 Jun"),
        ("{{ page.visits|in_zone:None|last_days:1 }} {{ page.visits|in_zone:'' }}", "[2] 5"),
        ("{{ nothing|last_days:3|sparkline }}{{ nothing|on:'x' }}{{ nothing|top }}", ""),
    ],
)
def test_django_filters(page, source, expected):
    assert render(source, page=page) == expected


def test_a_filter_reads_once(page, commands):
    with commands() as sent:
        assert render("{{ visits|sum }}", visits=Page.visits.across(Page.objects)) == "5"
    assert sent == ["find"]


def test_django_shows_visitors_and_percentiles(db):
    meter = Meter().save()
    for n in (1, 2, 2, 100):
        meter.visitors.add(n)
        meter.latency.observe(n)
    source = "{{ m.visitors.this_week.distinct }} {{ m.latency.today|percentile:100 }}"
    source += "{{ m.latency.yesterday|percentile:'99.9' }} {{ m.visitors|last_days:7|sparkline }}"
    assert render(source, m=meter).startswith("3 100.0 <svg")


def test_django_leaves_a_sparkline_unescaped(page):
    assert render("{{ page.visits|last_days:30|sparkline }}", page=page).startswith("<svg")
    assert render("{{ page.visits.last_days.sparkline }}", page=page).startswith("<svg")


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ("last_days:'many'", "whole number"),
        ("sparkline", "takes a series"),
        ("in_zone:5", "time zone"),
    ],
)
def test_a_misused_filter_says_what_it_takes(page, filters, cause):
    with pytest.raises(UsageError, match=cause):
        render(f"{{{{ page.visits|{filters} }}}}", page=page)


def test_django_loops_over_any_keys(page):
    for key in ("a", "a.b", "$x", "items"):
        page.visits(referrers=key).inc()
    source = "{% for key, n in page.visits.referrers.today.items %}{{ key }}={{ n }} {% endfor %}"
    assert render(source, page=page) == "$x=1 a=1 a.b=1 items=1 "
    assert page.visits.referrers.today["items"] == 1


def test_no_django_template_can_write(page, room, commands):
    names = "inc dec add set reset erase clear archive migrate record record_many append extend"
    names += " consume merge observe"
    targets = {
        "counter": page.visits,
        "gauge": room.temperature,
        "unique": Meter().visitors,
        "histogram": Meter().latency,
        "breakdown": page.visits.browsers,
        "one_key": page.visits.browsers("firefox"),
        "model": Page.visits,
        "rollup": Rollup("r"),
        "scoped": Tail("t").scoped(1),
        "live": LiveCounter("l"),
    }
    with commands() as sent:
        for name in names.split():
            assert render("".join(f"{{{{ {t}.{name} }}}}" for t in targets), **targets) == ""
    assert (sent, fresh(page).visits.sum, targets["live"].last_minutes().sum) == ([], 5, 0)


def test_djangos_zones_take_their_turn(page):
    def zone():
        return page.visits.last_date.tzinfo.key

    with override_settings(TIME_ZONE="Europe/Madrid"):
        assert zone() == "UTC"
        with timezone.override("Europe/Madrid"):
            assert zone() == "Europe/Madrid"
            with use_timezone("America/Lima"):
                assert zone() == "America/Lima"
        configure(timezone=None)
        assert zone() == "Europe/Madrid"
