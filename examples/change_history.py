"""Keep a history of how often a document is saved, from MongoEngine's `post_save` signal."""

from demo_server import connected
from mongoengine import Document, StringField, signals

from mongoengine_tracking import Tracking, aggregate, track


class Article(Tracking, Document):
    meta = {"collection": "example_articles"}
    text = StringField()
    changes = track()
    kinds = aggregate()


@signals.post_save.connect_via(Article)
def count_change(sender, document, created, **_):
    # A tracker's write fires no signal, so this handler cannot trigger itself.
    document.changes(kinds="created" if created else "edited").inc()


if __name__ == "__main__":
    with connected(Article):
        article = Article(text="First draft").save()
        for text in ("Second draft", "Final"):
            article.text = text
            article.save()
        print(f"{article.changes.sum} changes: {article.changes.kinds.sum}")
