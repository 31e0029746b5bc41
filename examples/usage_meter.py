"""A metered API: hard quotas, safe retries, refunds, a warning and an invoice in exact money."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal
from hashlib import sha256
from math import ceil
from operator import attrgetter
from uuid import uuid4

from demo_server import connected
from flask import Flask, abort, request
from mongoengine import DateField, Decimal128Field, Document, IntField, ReferenceField, StringField

from mongoengine_tracking import Tracking, track

# Each plan's limits in words. `None` means no limit.
PLANS = {
    "trial": {"day": None, "month": 1_000},
    "free": {"day": 1_000, "month": 5_000},
    "pro": {"day": None, "month": 1_000_000},
}
PRICE_PER_WORD = Decimal("0.002")


class Account(Tracking, Document):
    meta = {"collection": "example_accounts"}
    api_key = StringField(unique=True)
    plan = StringField(choices=PLANS)
    tz = StringField()
    billing_day = IntField()
    # Each account has its own time zone, and its own day on which the billing month starts.
    words = track(timezone=attrgetter("tz"), month_start=attrgetter("billing_day"))
    charges = track(timezone=attrgetter("tz"), month_start=attrgetter("billing_day"), decimal=True)
    warnings = track()


app = Flask(__name__)


def current_account():
    account = Account.objects(api_key=request.headers.get("X-Api-Key", "")).first()
    if account is None:
        abort(401)
    return account


class Translation(Document):
    meta = {"collection": "example_translations"}
    id = StringField(primary_key=True)
    text = StringField()


def idempotency_key():
    """Return the `once` key of this request.

    A client that sends its key again, after a timeout or a crash of the server, is charged once.
    The body is part of the key, or a client could pay once and reuse the key for every text.
    """
    client_key = request.headers.get("Idempotency-Key", "")[:200] or uuid4()
    return client_key, sha256(request.data).hexdigest()


def run_job(words):
    """Stand in for the real work, which can fail."""
    if "untranslatable" in words:
        raise RuntimeError("No translation was found.")
    return " ".join(reversed(words))


def warn_if_due(account, month):
    """Warn an account once in a billing month, when it has used 80% of its words.

    Every request checks, so the warning is sent even if the request that reached 80% crashed.
    Using the end of the month as a `once` key prevents a second warning.
    """
    is_due = month.used >= 0.8 * month.limit
    if is_due and account.warnings.inc(once=month.resets_at, within=timedelta(days=32)):
        print(f"Warning: {month.used:,} of this month's {month.limit:,} words are used.")


@app.post("/translate")
def translate():
    account = current_account()
    body = request.get_json()
    if not isinstance(body, dict) or not isinstance(body.get("text"), str):
        abort(400, 'Send {"text": "..."}.')
    words = body["text"].split()
    key = idempotency_key()

    quota = account.words.consume(len(words), once=key, **PLANS[account.plan])
    if not quota:
        wait = ceil((quota.resets_at - datetime.now(timezone.utc)).total_seconds())
        return {"error": "Quota exceeded", "remaining": quota.remaining}, 429, {"Retry-After": wait}
    warn_if_due(account, quota["month"])
    account.charges.add(PRICE_PER_WORD * len(words), once=key)
    # A retry of a job that succeeded gets the stored result. If the job ran again and failed, work
    # that was already delivered would be refunded.
    job_id = f"{account.pk}:{key}"
    if quota.repeat and (delivered := Translation.objects(pk=job_id).first()):
        return {"text": delivered.text}, {"X-Quota-Remaining": quota.remaining}
    try:
        text = run_job(words)
    except RuntimeError as error:
        # A refund also releases the key, so a retry is checked and charged as a new request.
        account.charges.refund(key)
        account.words.refund(key)
        return {"error": str(error)}, 502
    Translation(id=job_id, text=text).save()
    return {"text": text}, {"X-Quota-Remaining": quota.remaining}


class Invoice(Document):
    """What an account had used in all, by the end of one billing month."""

    meta = {"collection": "example_invoices", "ordering": ["-number"]}
    account = ReferenceField(Account)
    number = IntField(unique_with="account")  # Of two requests that race, only one can save.
    last_day = DateField()
    words_so_far = IntField(default=0)
    charges_so_far = Decimal128Field(default=Decimal(0))


def next_invoice(account, previous, last_day):
    return Invoice(
        account=account,
        number=previous.number + 1,
        last_day=last_day,
        words_so_far=account.words.overall(last=last_day),
        charges_so_far=account.charges.overall(last=last_day),
    )


@app.get("/invoice")
def invoice():
    """Return the invoice of the last billing month or, with `?running`, of this month so far.

    An invoice bills the total up to its last day, less what the invoice before it had billed. So
    a late event, a refund or a new billing day changes the next invoice, and no word counts twice.
    """
    account = current_account()
    last_month = account.words.last_month.dates
    start = Invoice(number=0)  # It stands for the time before the first invoice.
    invoices = [*Invoice.objects(account=account)[:2], start]  # The newest comes first.
    if invoices[0] is start or invoices[0].last_day < last_month[-1]:
        invoices.insert(0, next_invoice(account, invoices[0], last_month[-1]).save())
    if "running" in request.args:
        invoices.insert(0, next_invoice(account, invoices[0], account.words.today.date))

    shown, previous = invoices[:2]
    first_day = last_month[0] if previous is start else previous.last_day + timedelta(days=1)
    return {
        "from": first_day.isoformat(),
        "to": shown.last_day.isoformat(),
        "words": shown.words_so_far - previous.words_so_far,
        "amount": f"{shown.charges_so_far - previous.charges_so_far:.2f}",
    }


if __name__ == "__main__":
    with connected(Account, Invoice, Translation):
        Account(api_key="demo", plan="trial", tz="Europe/Madrid", billing_day=17).save()
        client = app.test_client()
        requests = [
            ("first", "word"),
            ("first", "word"),  # A retry, which is not charged again.
            ("failing", "untranslatable"),  # It fails, and is refunded.
            ("second", "word"),
            ("third", "word"),  # It would pass the trial's 1,000 words.
        ]
        for key, word in requests:
            headers = {"X-Api-Key": "demo", "Idempotency-Key": key}
            response = client.post("/translate", json={"text": f"{word} " * 400}, headers=headers)
            outcome = response.status
            if "Retry-After" in response.headers:
                outcome += f", retry in {response.headers['Retry-After']} s"
            print(f"400 words, key {key}: {outcome}")
        print(client.get("/invoice?running", headers={"X-Api-Key": "demo"}).json)
