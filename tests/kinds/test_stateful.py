"""Every writer, with flushes, archiving, reloads and stale saves, in any order, against events."""

from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from itertools import count, permutations

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mongoengine_tracking import UsageError, buffered, configure, flush
from mongoengine_tracking._storage.ledger import ledger
from tests.kinds.cases import CASES, PACKED, WITH_TOTALS, assert_ranks, assert_reads
from tests.support.helpers import NOW, ago, collection, everything, fresh
from tests.support.oracle import Events, local_date

ZONE = "Asia/Kolkata"
SPAN = ago(90).date(), ago(-2).date()
# Few enough to collide: both sides of Kolkata's midnight, on days in and between chunks.
moments = st.builds(
    lambda days, minutes: ago(days).replace(hour=18) + timedelta(minutes=minutes),
    st.sampled_from([0, 1, 11, 12, 29, 30, 31, 45, 80]),
    st.sampled_from([-300, 15, 45, 75]),
)
hours_or_days = moments | moments.map(lambda at: local_date(at, ZONE))
documents = st.sampled_from([0, 0, 0, 1, 2])  # Most calls go to the first of three.
once_keys = st.lists(st.sampled_from("jklmn"), min_size=1, max_size=5)
serials = count()
# A write has no key, one key, or a key of each of two crossed aggregates.
KEYS = [{}, {"browsers": "a"}, {"browsers": "a", "countries": "x"}]
key_counts = st.integers(0, 2)


class Event(tuple):
    """A time and a value, whose serial number follows it through merges."""


class NumberedEvents(Events):
    def add(self, amount, at):
        self.events.append(event := Event((at, amount)))
        event.serial = next(serials)

    def erase_days(self, first, last):
        self.events = [e for e in self.events if not first <= local_date(e[0], ZONE) <= last]

    def by_slot(self):
        slots = defaultdict(list)
        for event in self.events:
            slots[event[0].replace(minute=min(event[0].minute, 30))].append(event)
        return slots


class Expected:
    """What one document should hold, since it was created or last cleared."""

    def __init__(self):
        self.all = self.total, self.keyed, self.paired = [NumberedEvents() for _ in KEYS]
        self.keys = {}  # For each `once` key: its event in the total, and how many keys it has.
        self.replaced = NumberedEvents()  # The events of the keys that a `set` has kept in use.
        self.taken = {}  # For each source: the slots of its total and of its rows, as merged.
        self.family = {self}  # This, and all that has been merged into it.

    def add(self, value, at, key_count):
        for events in self.all[: 1 + key_count]:
            events.add(value, at)

    def set(self, value, at):
        before = list(self.total.events)
        for events in self.all:
            events.set(value, at, ZONE)
        serials = {event.serial for event in self.total.events}
        self.replaced.events += [event for event in before if event.serial not in serials]

    def is_replaced(self, key):
        event, _ = self.keys[key]
        return any(event.serial == each.serial for each in self.replaced.events)

    def erase(self, remove_from):
        for events in (*self.all, self.replaced):
            remove_from(events)
        serials = {event.serial for event in self.total.events + self.replaced.events}
        self.keys = {key: held for key, held in self.keys.items() if held[0].serial in serials}


class Machine(RuleBasedStateMachine):
    def __init__(self, case, db):
        super().__init__()
        self.case, self.model, self.db = case, case.model, db
        self.documents = [self.model().save() for _ in range(3)]
        self.expected = [Expected() for _ in self.documents]
        self.stale = fresh(self.documents[0])
        self.block = ExitStack()

    @contextmanager
    def eraser(self, index, across):
        """Give a document's own tracker, or the tracker of a queryset that has only it."""
        document = self.documents[index]
        yield self.model.it.across(self.model.objects(pk=document.pk)) if across else document.it
        if across:
            document.reload()

    def pick(self, index):
        return self.documents[index].it, self.expected[index]

    @rule(
        data=st.data(),
        writes=st.lists(st.tuples(documents, moments, key_counts), min_size=1, max_size=5),
    )
    def write(self, data, writes):
        for index, at, key_count in writes:
            (it, expected), value = self.pick(index), data.draw(self.case.values)
            self.case.write(it(**KEYS[key_count]), value, at)
            expected.add(value, at, key_count)

    @rule(data=st.data(), index=documents, at=moments, key_count=key_counts, upsert=st.booleans())
    def write_without_loading(self, data, index, at, key_count, upsert):
        document, value = self.documents[index], data.draw(self.case.values)
        it = self.model.it.upsert(pk=document.pk) if upsert else self.model.it.of(document.pk)
        self.case.write(it(**KEYS[key_count]), value, at)
        self.expected[index].add(value, at, key_count)
        document.reload()

    @precondition(lambda self: self.case.replace)
    @rule(
        data=st.data(), index=documents, keys=once_keys, then=st.sampled_from(["", "erase", "set"])
    )
    def write_once(self, data, index, keys, then):
        """With `then`, erase or correct the first write's hour, and deliver them all again."""
        writes = [(k, *data.draw(st.tuples(self.case.values, moments, key_counts))) for k in keys]
        for write in writes:
            self.add_once(index, *write)
        if then == "erase":
            self.erase(index, at=writes[0][2])
        elif then == "set":
            self.replace(data, index, at=writes[0][2])
        if then:
            for write in writes:
                self.add_once(index, *write)

    def add_once(self, index, key, value, at, key_count):
        it, expected = self.pick(index)
        is_new = key not in expected.keys
        assert it(**KEYS[key_count]).add(value, at, once=key) is is_new
        if is_new:
            expected.add(value, at, key_count)
            expected.keys[key] = expected.total.events[-1], key_count

    @precondition(lambda self: self.case.replace)
    @rule(index=documents, keys=once_keys, retry=st.booleans())
    def refund(self, index, keys, retry):
        it, expected = self.pick(index)
        for key in keys:
            if key in expected.keys and expected.is_replaced(key):
                assert it.refund(key) == 0
                self.add_once(index, key, 1, NOW, 0)
                continue
            (at, value), key_count = expected.keys.pop(key, ((None, 0), 0))
            assert it.refund(key) == value
            if at is not None:
                expected.add(-value, at, key_count)
                if retry:
                    self.add_once(index, key, value, at, key_count)

    @precondition(lambda self: self.case.replace)
    @rule(data=st.data(), index=documents, at=moments, key_count=key_counts, refresh=st.booleans())
    def write_and_read(self, data, index, at, key_count, refresh):
        """`consume`, allowed and refused, or `refresh=True`."""
        (it, expected), value = self.pick(index), abs(data.draw(self.case.values)) + 1
        it = it(**KEYS[key_count])
        if refresh:
            it.add(value, at, refresh=True)
        else:
            assert not it.consume(10**6, at=at, day=10**5)
            assert it.consume(value, at=at, day=10**5)
        expected.add(value, at, key_count)

    @precondition(lambda self: self.case.replace)
    @rule(data=st.data(), index=documents, at=hours_or_days)
    def replace(self, data, index, at):
        (it, expected), value = self.pick(index), data.draw(self.case.values)
        self.case.replace(it(**KEYS[2]), value, at)
        expected.set(value, at)

    @precondition(lambda self: self.case.replace)
    @rule(data=st.data(), index=documents, at=hours_or_days)
    def reset(self, data, index, at):
        """`reset` reaches only the rows that exist, so `replace` first creates them all."""
        self.replace(data, index, at)
        (it, expected), value = self.pick(index), data.draw(self.case.values)
        it.reset(value, at)
        expected.set(value, at)

    @rule(index=documents, ends=st.tuples(moments, moments), across=st.booleans())
    def erase_days(self, index, ends, across):
        expected = self.expected[index]
        first, last = sorted(local_date(at, ZONE) for at in ends)
        with self.eraser(index, across) as it:
            it.erase(first, last)
        expected.erase(lambda events: events.erase_days(first, last))

    @rule(index=documents, at=hours_or_days)
    def erase(self, index, at):
        it, expected = self.pick(index)
        it.erase(at)
        expected.erase(lambda events: events.erase(at, ZONE))

    @rule(index=documents, at=moments, across=st.booleans())
    def erase_before(self, index, at, across):
        expected, day = self.expected[index], local_date(at, ZONE)
        with self.eraser(index, across) as it:
            it.erase(before=day)
        expected.erase(lambda events: events.erase_days(date.min, day - timedelta(1)))

    @rule(
        index=st.integers(0, 2), keys_left=st.sampled_from([None, None, 0, 1]), across=st.booleans()
    )
    def clear(self, index, keys_left, across):
        """Clear everything, or the browser and so its pair, or the country and so its pair."""
        expected = self.expected[index]
        with self.eraser(index, across) as it:
            {None: it, 0: it.browsers("a"), 1: it.countries("x")}[keys_left].clear()
        if keys_left is None:
            self.expected[index] = Expected()
            return
        for events in expected.all[1 + keys_left :]:
            events.events = []
        expected.keys = {key: (e, min(n, keys_left)) for key, (e, n) in expected.keys.items()}

    @rule(pairs=st.lists(st.sampled_from(list(permutations(range(3), 2))), min_size=1, max_size=3))
    def merge(self, pairs):
        for target, source in pairs:
            (it, ours), (other, theirs) = self.pick(target), self.pick(source)
            flush()
            before = everything(self.db)
            try:
                it.merge(other)
            except UsageError:
                assert ours.family & theirs.family  # Only relatives may be refused.
                assert everything(self.db) == before
            else:
                self.expect_merged(ours, theirs)
                self.check(target, it)

    def expect_merged(self, ours, theirs):
        """Add each slot that is new to this pair. No other may have changed or come another way."""
        slots = [events.by_slot() for events in theirs.all]
        earlier = ours.taken.get(theirs, ({}, {}, {}))
        for events, now, before in zip(ours.all, slots, earlier, strict=True):
            held = {event.serial for event in events.events}
            for start in now.keys() | before.keys():
                if start in before:
                    assert self.summary(now[start]) == self.summary(before[start])
                else:
                    assert not held & {event.serial for event in now[start]}
                    events.events += now[start]
            events.events.sort(key=lambda event: event.serial)  # A gauge's later write wins a tie.
        ours.taken[theirs] = slots
        ours.family |= theirs.family

    def summary(self, events):
        """Return all that a tracker of this kind knows of one slot."""
        values = [value for _, value in events]
        if self.case.replace:
            return sum(values)
        return set(values) if self.case.name.startswith("unique") else sorted(values)

    @rule()
    def start_buffering(self):
        self.block.enter_context(buffered())

    @rule(end_block=st.booleans())
    def flush(self, end_block):
        self.block.close() if end_block else flush()

    @rule()
    def archive(self):
        self.model.it.archive()

    @rule(window=st.booleans())
    def reload(self, window):
        self.documents[0].reload()
        if window:
            self.documents[0] = self.model.objects.with_tracking(days=2).get(pk=self.stale.pk)

    @rule(replace=st.booleans())
    def stale_save(self, replace):
        self.stale.title = f"{self.stale.title}."
        (self.model(id=self.stale.pk) if replace else self.stale).save()

    @precondition(lambda self: self.case.total_field)
    @rule()
    def recount(self):
        assert self.model.it.recount() == 0

    @precondition(lambda self: self.case.total_field)
    @invariant()
    def the_attribute_is_the_sum(self):
        for document, expected in zip(self.documents, self.expected, strict=True):
            assert document.total == expected.total.sum
            assert "total" not in document._get_changed_fields()

    @rule()
    def read_own_writes(self):
        assert_reads(self.case, self.documents[0].it, self.expected[0].total, *SPAN, ZONE)

    def check(self, index, it):
        assert_reads(self.case, it, self.expected[index].total, *SPAN, ZONE)
        assert_reads(self.case, it.browsers("a"), self.expected[index].keyed, *SPAN, ZONE)
        for pair in (it.browsers("a").countries("x"), it.countries("x").browsers("a")):
            assert_reads(self.case, pair, self.expected[index].paired, *SPAN, ZONE)
        if self.case.total_field:
            assert fresh(self.documents[index]).total == it.sum == self.expected[index].total.sum

    def teardown(self):
        self.read_own_writes()
        self.block.close()
        if self.case.replace:  # Just the keys that should hold are refunded.
            self.refund(0, "jklmn", retry=True)
        for index in range(3):
            self.check(index, fresh(self.documents[index]).it)
        document, expected = self.documents[0], self.expected[0]
        across = self.model.it.across(self.model.objects(pk=document.pk))
        for reader, events in (
            (document.it, expected.total),
            (fresh(document).it, expected.total),
            (self.model.it.of(document.pk), expected.total),
            (across, expected.total),
            (document.it.browsers("a"), expected.keyed),
        ):
            assert_reads(self.case, reader, events, *SPAN, ZONE)
            for name in self.case.all_time:
                assert getattr(reader, name) == self.case.overall[name](events.between(*SPAN, ZONE))
        keys = [("a", expected.keyed)]
        assert_ranks(self.case, across.browsers.top, keys, ago(30).date(), NOW.date(), ZONE)
        paired = across.countries("x").browsers.top
        assert_ranks(self.case, paired, [("a", expected.paired)], *SPAN, ZONE)
        for each in self.documents:
            each.delete()
        assert collection(self.model, "_history").count_documents({}) == 0


@pytest.mark.parametrize("case", CASES + WITH_TOTALS + PACKED, ids=lambda case: case.name)
def test_any_order(db, case, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_LEDGER_ENTRIES", 3)  # So that keys move out in a short run.
    configure(timezone=ZONE)
    run_state_machine_as_test(lambda: Machine(case, db), settings=settings(stateful_step_count=30))
