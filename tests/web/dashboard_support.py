"""Models of every kind for the dashboard's tests, and ways to read its pages."""

import csv
import io
import re
from html import unescape

from mongoengine import Document, StringField
from werkzeug.test import Client

from mongoengine_tracking import Tracking, aggregate, gauge, histogram, track, unique
from mongoengine_tracking.web import dashboard

MARKUP = '<img src=x onerror="alert(1)">'


class Story(Tracking, Document):
    url = StringField(unique=True)
    views = track()
    countries = aggregate()


class Product(Tracking, Document):
    name = StringField()
    sales = track(decimal=True)
    buyers = unique()
    wait = histogram(percentile=95)
    stock = gauge()
    countries = aggregate()


def client(*sources, authorize=lambda request: True):
    return Client(dashboard(*sources, authorize=authorize))


def found(pattern, response):
    return [unescape(text) for text in re.findall(pattern, response.text, re.DOTALL)]


def figures(response):
    return dict(re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", response.text))


def changes(response):
    return found(r'<span class="change[^>]*>(.*?)</span>', response)


def readouts(response):
    return found(r'<g class="bar[^>]*><title>(.*?)</title>', response)


def bars(response):
    """Each bar's date and value, without its comparison."""
    return [text.partition(" · ")[0] for text in readouts(response)]


def ticks(response):
    return found(r"<text [^>]*>(.*?)</text>", response)


def rows(response):
    pairs = re.findall(r"<li>\s*<svg.*?<bdi>(.*?)</bdi>.*?<b>(.*?)</b>", response.text, re.DOTALL)
    return [(unescape(name), value) for name, value in pairs]


def link(response, text):
    """Return where the first link with some text or label leads."""
    for href, rest in re.findall(r'<a href="([^"]*)"(.*?)</a>', response.text):
        if f">{text}<" in f"{rest}<" or f'aria-label="{text}"' in rest:
            return unescape(href if href.startswith("/") else f"/{href}")
    raise AssertionError(f"No link {text!r}")


def table(response):
    assert (response.status_code, response.mimetype) == (200, "text/csv"), response.text
    return list(csv.reader(io.StringIO(response.data.decode("utf-8-sig"), newline="")))
