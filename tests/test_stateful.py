"""Writes, flushes, archiving, reloads and stale saves in any order, against a list of events."""

from contextlib import ExitStack
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from mongoengine_tracking import buffered, configure, flush
from tests.support.helpers import NOW, ago, collection, fresh
from tests.support.models import Blog
from tests.support.oracle import Events, amounts, local_date

ZONE = "Asia/Kolkata"
SPAN = ago(90).date(), ago(-2).date()
# Few enough to collide: both sides of Kolkata's midnight, on days in and between chunks.
moments = st.builds(
    lambda days, minutes: ago(days).replace(hour=18) + timedelta(minutes=minutes),
    st.sampled_from([0, 1, 11, 12, 29, 30, 31, 45, 80]),
    st.sampled_from([-300, 15, 45, 75]),
)
hours_or_days = moments | moments.map(lambda at: local_date(at, ZONE))


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.blog = Blog().save()
        self.stale = fresh(self.blog)
        self.total, self.keyed = Events(), Events()
        self.block = ExitStack()

    @rule(writes=st.lists(st.tuples(amounts, moments, st.booleans()), min_size=1, max_size=4))
    def add(self, writes):
        for amount, at, with_key in writes:
            self.blog.visits(browsers="a" if with_key else None).add(amount, at)
            for events in (self.total, self.keyed)[: 1 + with_key]:
                events.add(amount, at)

    @rule(amount=amounts, at=hours_or_days)
    def set(self, amount, at):
        self.blog.visits(browsers="a").set(amount, at)
        self.total.set(amount, at, ZONE)
        self.keyed.set(amount, at, ZONE)

    @rule(at=hours_or_days)
    def erase(self, at):
        self.blog.visits.erase(at)
        self.total.erase(at, ZONE)
        self.keyed.erase(at, ZONE)

    @rule(at=moments)
    def erase_before(self, at):
        day = local_date(at, ZONE)
        self.blog.visits.erase(before=day)
        for events in (self.total, self.keyed):
            events.events = [e for e in events.events if local_date(e[0], ZONE) >= day]

    @rule()
    def start_buffering(self):
        self.block.enter_context(buffered())

    @rule(end_block=st.booleans())
    def flush(self, end_block):
        self.block.close() if end_block else flush()

    @rule()
    def archive(self):
        Blog.visits.archive()

    @rule(window=st.booleans())
    def reload(self, window):
        self.blog.reload()
        if window:
            self.blog = Blog.objects.with_tracking(days=2).get(pk=self.blog.pk)

    @rule(replace=st.booleans())
    def stale_save(self, replace):
        self.stale.title = f"{self.stale.title}."
        (Blog(id=self.stale.pk) if replace else self.stale).save()

    @rule()
    def read_own_writes(self):
        assert self.blog.visits.on(*SPAN) == self.total.totals(*SPAN, ZONE)
        assert self.blog.visits.sum == self.total.sum

    def teardown(self):
        self.read_own_writes()
        self.block.close()
        across = Blog.visits.across(Blog.objects)
        for reader, events in (
            (fresh(self.blog).visits, self.total),
            (Blog.visits.of(self.blog.pk), self.total),
            (across, self.total),
            (self.blog.visits.browsers("a"), self.keyed),
        ):
            assert reader.on(*SPAN) == events.totals(*SPAN, ZONE)
            assert reader.sum == events.sum
        recent = sum(self.keyed.totals(ago(30).date(), NOW.date(), ZONE))
        assert across.browsers.top(days=31) == ([("a", recent)] if recent else [])
        self.blog.delete()
        assert collection(Blog, "_history").count_documents({}) == 0


def test_any_order(db):
    configure(timezone=ZONE)
    run_state_machine_as_test(Machine, settings=settings(stateful_step_count=20))
