"""A small publisher's site that counts its views with one script tag, and shows them at /stats/."""

import argparse
import logging
import math
import random
import secrets
from datetime import datetime, timedelta, timezone

from demo_server import connected
from flask import Flask, abort, render_template_string
from mongoengine import Document, StringField
from werkzeug import Request
from werkzeug.serving import make_server

from mongoengine_tracking import Tracking, aggregate, buffered, track, unique
from mongoengine_tracking.web import Website, dashboard

PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<link rel="icon" href="data:,">
<script defer src="/t/script.js" data-count="{{ token }}" data-remember-source></script>
<body style="font: 18px/1.5 system-ui; max-width: 36em; margin: 3em auto; padding: 0 1em">
<nav><a href="/">Home</a> · <a href="/pricing">Pricing</a> · <a href="/about">About</a></nav>
<h1>{{ title }}</h1>
{% if article %}
<p>This article has had {{ article.views.sum }} views, and {{ article.readers.today }} readers
   today. The article's own document has these counts.</p>
{% endif %}
<p>Open <a href="/stats/" target="_blank">the dashboard</a> beside this page. Its history is
   generated, and your own views appear there within seconds.</p>
<p><a href="/thanks" data-goal="signup">Sign up</a>, or
   <button data-goal="share">share this page</button>. Each is a goal.</p>
<h2>Most read this week</h2>
<ol>
  {% for each, views in most_read %}
  <li><a href="/blog/{{ each.slug }}">{{ each.title }}</a> ({{ views }} views)</li>
  {% endfor %}
</ol>"""
TITLES = {"": "The Allotment", "pricing": "Pricing", "about": "About", "thanks": "Thank you"}


class Article(Tracking, Document):
    meta = {"collection": "example_website_articles"}
    slug = StringField(unique=True)
    title = StringField()
    views = track()
    readers = unique()
    referrers = aggregate()  # The site gives this aggregate its keys, because of its name.


app = Flask(__name__)
# A real site reads its secret from its settings, so that every process has the same secret.
site = Website("allotment.example", secret=secrets.token_hex(), goals={"signup", "share"})
app.register_blueprint(site.flask_blueprint(), url_prefix="/t")
# The demo has no login, so ANYONE who can reach its port sees the dashboard. That is acceptable
# only because the data is made up. A real site checks here that an administrator is signed in.
stats = dashboard(site, title="Demo (generated history)", authorize=lambda request: True)
app.register_blueprint(stats.flask_blueprint(), url_prefix="/stats")


def render(title, article=None, token=""):
    most_read = Article.views.top(5, days=7)
    return render_template_string(
        PAGE, title=title, article=article, token=token, most_read=most_read
    )


@app.get("/")
@app.get("/<any(pricing, about, thanks):name>")
def plain_page(name=""):
    return render(TITLES[name])


@app.get("/blog/<slug>")
def article_page(slug):
    article = Article.objects(slug=slug).first() or abort(404)
    # With the token, the script counts in the article too, even if a CDN serves this page.
    return render(article.title, article, site.token(article.views, article.readers))


# The rest of the file makes up two months of history, and runs the demo.

DAYS = 60
ARTICLES = ["Tomatoes from seed", "No dig beds", "What to sow in March", "Slugs", "Saving rain"]
REFERRERS = ["https://www.google.com/", "", "https://reddit.com/", "https://duckduckgo.com/"]
COUNTRIES = ["GB", "US", "DE", "IN", "CA", "AU"]
WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
AGENTS = [
    f"Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) {WEBKIT} Version/18.5 Mobile Safari",
    f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) {WEBKIT} Chrome/140.0.0.0 Safari/537.36",
    f"Mozilla/5.0 (Linux; Android 10; K) {WEBKIT} Chrome/140.0.0.0 Mobile Safari/537.36",
    "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    f"Mozilla/5.0 (Windows NT 10.0) {WEBKIT} Chrome/140.0.0.0 Safari/537.36 Edg/140.0.0.0",
    f"Mozilla/5.0 (iPad; CPU OS 18_5 like Mac OS X) {WEBKIT} Version/18.5 Mobile Safari",
]

rng = random.Random(0)


def pick(options):
    """Choose at random, favouring the first options."""
    weights = [1 / rank for rank in range(1, len(options) + 1)]
    return rng.choices(options, weights)[0]


def generate_history():
    site.erase(before="3000-01-01")
    trackers_by_path = {"/": []}
    for title in ARTICLES:
        article = Article(title=title, slug=title.lower().replace(" ", "-")).save()
        trackers_by_path[f"/blog/{article.slug}"] = [article.views, article.readers]
    trackers_by_path |= {"/pricing": [], "/about": []}

    now = datetime.now(timezone.utc)
    with buffered():
        for hours_ago in range(DAYS * 24, 0, -1):
            at = now - timedelta(hours=hours_ago)
            # Traffic peaks at noon, rises at weekends, and grows over the two months.
            time_of_day = 1.3 - math.cos(at.hour / 24 * math.tau)
            day_of_week = 1 if at.weekday() < 5 else 1.5
            growth = 2 - hours_ago / (DAYS * 24)
            for _ in range(round(time_of_day * day_of_week * growth * rng.uniform(0.5, 1.5))):
                generate_visit(trackers_by_path, at)


def generate_visit(trackers_by_path, at):
    """Count one visitor's arrival, perhaps more pages, and perhaps a goal."""
    headers = {"User-Agent": pick(AGENTS), "Referer": pick(REFERRERS)}
    headers["X-Forwarded-For"] = f"192.0.2.{rng.randrange(256)}"
    query, options = "", {"at": at, "countries": pick(COUNTRIES)}
    if rng.random() < 0.15:
        query = f"utm_source=newsletter&utm_campaign={pick(['spring', 'seed-swap', 'weekly'])}"
    for number in range(pick([1, 2, 3])):
        path = pick(list(trackers_by_path))
        request = Request.from_values(path, query_string=query, headers=headers)
        site.count(request, *trackers_by_path[path], **options)
        if number == 0 and rng.random() < 0.08:
            site.count(request, goal=pick(["signup", "share"]), **options)
        query, headers["Referer"] = "", "https://allotment.example/"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=5000)
    port = parser.parse_args().port
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with connected(Article):
        generate_history()
        server = make_server("127.0.0.1", port, app, threaded=True)
        print(f"Serving http://127.0.0.1:{server.port}/ until you press Ctrl+C", flush=True)
        server.serve_forever()
