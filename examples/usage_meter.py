"""A metered API: hard quotas, safe retries, refunds, a warning and an invoice in exact money."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal
from hashlib import sha256
from math import ceil
from uuid import uuid4

from demo_server import connected
from flask import Flask, abort, request
from mongoengine import Document, IntField, StringField

from mongoengine_tracking import Tracking, track

PLANS = {
    "trial": {"day": None, "month": 1_000},
    "free": {"day": 1_000, "month": 5_000},
    "pro": {"day": None, "month": 1_000_000},
}
PRICE_A_WORD = Decimal("0.002")


class Account(Tracking, Document):
    meta = {"collection": "example_accounts"}
    api_key = StringField(unique=True)
    plan = StringField(choices=PLANS)
    tz = StringField()
    billing_day = IntField()
    words = track(timezone=lambda a: a.tz, month_start=lambda a: a.billing_day)
    charges = track(timezone=lambda a: a.tz, month_start=lambda a: a.billing_day, decimal=True)
    warnings = track()


app = Flask(__name__)


def current_account():
    return Account.objects(api_key=request.headers.get("X-Api-Key", "")).first() or abort(401)


def run_job(words):
    """Stand in for the real work, which can fail."""
    if "untranslatable" in words:
        raise RuntimeError("No translation was found.")
    return " ".join(reversed(words))


def warn_once(account, month):
    """A refund can take usage back under the threshold, so the billing month is a key too."""
    if account.warnings.inc(once=month.resets_at, within=timedelta(days=32)):
        print(f"Warning: {month.used:,} of this month's {month.limit:,} words are used.")


@app.post("/translate")
def translate():
    account, body = current_account(), request.get_json()
    if not isinstance(body, dict) or not isinstance(body.get("text"), str):
        abort(400, 'Send {"text": "..."}.')
    words = body["text"].split()
    # A client that sends its key again, after a timeout or a crash of ours, is charged once.
    # With other text it is another request, or one key would pay for everything.
    key = (
        request.headers.get("Idempotency-Key", "")[:200] or uuid4(),
        sha256(request.data).hexdigest(),
    )

    quota = account.words.consume(len(words), once=key, **PLANS[account.plan])
    if not quota:
        wait = ceil((quota.resets_at - datetime.now(timezone.utc)).total_seconds())
        return {"error": "Quota exceeded", "remaining": quota.remaining}, 429, {"Retry-After": wait}
    if quota["month"].crossed(0.8):
        warn_once(account, quota["month"])
    account.charges.add(PRICE_A_WORD * len(words), once=key)
    try:
        text = run_job(words)
    except RuntimeError as error:
        # This also releases the key, so a retry is checked and charged as a new request.
        account.charges.refund(key)
        account.words.refund(key)
        return {"error": str(error)}, 502
    return {"text": text}, {"X-Quota-Remaining": quota.remaining}


@app.get("/invoice")
def invoice():
    """The last billing month that has ended, or with ?running, this one so far."""
    account = current_account()
    period = "this_month" if "running" in request.args else "last_month"
    words, charges = getattr(account.words, period), getattr(account.charges, period)
    return {
        "from": words.dates[0].isoformat(),
        "to": words.dates[-1].isoformat(),
        "words": words.sum,
        "amount": f"{charges.sum:.2f}",
    }


if __name__ == "__main__":
    with connected(Account):
        Account(api_key="demo", plan="trial", tz="Europe/Madrid", billing_day=17).save()
        client = app.test_client()
        requests = [("first", "word"), ("first", "word"), ("failing", "untranslatable")]
        for key, word in (*requests, ("second", "word"), ("third", "word")):
            headers = {"X-Api-Key": "demo", "Idempotency-Key": key}
            answer = client.post("/translate", json={"text": f"{word} " * 400}, headers=headers)
            wait = answer.headers.get("Retry-After")
            print(
                f"400 words, key {key}: {answer.status}" + (f", retry in {wait} s" if wait else "")
            )
        print(client.get("/invoice?running", headers={"X-Api-Key": "demo"}).json)
