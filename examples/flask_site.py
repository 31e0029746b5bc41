"""A small site that counts its pages' visits, and lists all 50 with sparklines in one query."""

import argparse
import random
from datetime import date, timedelta

from demo_server import connected
from flask import Flask, abort, render_template_string, request
from mongoengine import Document, IntField

from mongoengine_tracking import Tracking, buffered, track
from mongoengine_tracking.web import is_visit

INDEX = """<!doctype html>
<title>Pages</title>
<p>The counts before today are generated.</p>
<table>
  <tr><th>Page</th><th>Today</th><th>30 days</th></tr>
  {% for page in pages %}
  <tr>
    <td><a href="{{ url_for('show', number=page.number) }}">Page {{ page.number }}</a></td>
    <td>{{ page.visits.today }}</td>
    <td>{{ page.visits.last_days(30).sparkline() }}</td>
  </tr>
  {% endfor %}
</table>"""

app = Flask(__name__)


class Page(Tracking, Document):
    meta = {"collection": "example_site_pages", "ordering": ["number"]}
    number = IntField(unique=True)
    visits = track("visits")


@app.get("/")
def index():
    # The query brings each page's last 30 days, so the template needs no further query.
    return render_template_string(INDEX, pages=Page.objects.with_tracking("visits", days=30))


@app.get("/pages/<int(max=1000000):number>")
def show(number):
    page = Page.objects(number=number).with_tracking("visits", days=1).first()
    if page is None:
        abort(404)
    if is_visit(request):  # Crawlers, prefetches and HEAD requests are not counted.
        page.visits.inc()
    return f'<p>Visits today: {page.visits.today}. <a href="/">All pages</a></p>'


def generate_pages():
    rng = random.Random(0)
    with buffered():
        for number in range(1, 51):
            page = Page(number=number).save()
            for days_ago in range(1, 30):
                page.visits.add(rng.randrange(40), at=date.today() - timedelta(days_ago))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=5000)
    port = parser.parse_args().port
    with connected(Page):
        generate_pages()
        app.run("127.0.0.1", port)
