import time

from mongoengine import DictField, Document, StringField

from mongoengine_tracking import Tracking, histogram, track, unique

# Begins a script. `ru_maxrss` would not do: a process inherits it from its parent.
PEAK = """
    def peak():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024
"""


class Tracked(Tracking, Document):
    url = StringField()
    visits = track()


class Whole(Tracking, Document):
    url = StringField()
    visits = track(keep_days=None)


class Bounded(Tracking, Document):
    url = StringField()
    visits = track(keep_days=90)


class Summarised(Tracking, Document):
    url = StringField()
    visitors = unique()
    load_time = histogram()


class Untracked(Document):
    url = StringField()


class WithDict(Document):
    meta = {"collection": "tracked"}
    url = StringField()
    visits_data = DictField()


def today():
    return int(time.time() // 86_400)


def dense(days, *, parts=True):
    """A document with counts in every hour, and in every part of one, of the last days."""
    keys = [str(today() - n) for n in reversed(range(days))]
    document = {"url": "/", "visits_data": {key: {str(h): 9 for h in range(24)} for key in keys}}
    if parts:
        cuts = {str(hour * 60 + minute): 3 for hour in range(24) for minute in (15, 30)}
        document["visits_parts"] = dict.fromkeys(keys, cuts)
    return document


def raw_write(collection):
    """The least that a counter can cost: one `$inc`, with its path worked out beforehand."""
    pk, path = collection.insert_one({}).inserted_id, f"visits_data.{today()}.12"
    return lambda: collection.update_one({"_id": pk}, {"$inc": {path: 1}})
