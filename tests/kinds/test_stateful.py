"""Writes, flushes, archiving, reloads and stale saves in any order, against a list of events."""

from contextlib import ExitStack
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from mongoengine_tracking import buffered, configure, flush
from tests.kinds.cases import assert_ranks, assert_reads, every_kind
from tests.support.helpers import NOW, ago, collection, fresh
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


class Machine(RuleBasedStateMachine):
    def __init__(self, case):
        super().__init__()
        self.case, self.model = case, case.model
        self.document = self.model().save()
        self.stale = fresh(self.document)
        self.total, self.keyed = Events(), Events()
        self.block = ExitStack()

    @rule(
        data=st.data(), writes=st.lists(st.tuples(moments, st.booleans()), min_size=1, max_size=4)
    )
    def write(self, data, writes):
        for at, with_key in writes:
            value = data.draw(self.case.values)
            self.case.write(self.document.it(browsers="a" if with_key else None), value, at)
            for events in (self.total, self.keyed)[: 1 + with_key]:
                events.add(value, at)

    @precondition(lambda self: self.case.replace)
    @rule(data=st.data(), at=hours_or_days)
    def replace(self, data, at):
        value = data.draw(self.case.values)
        self.case.replace(self.document.it(browsers="a"), value, at)
        self.total.set(value, at, ZONE)
        self.keyed.set(value, at, ZONE)

    @rule(at=hours_or_days)
    def erase(self, at):
        self.document.it.erase(at)
        self.total.erase(at, ZONE)
        self.keyed.erase(at, ZONE)

    @rule(at=moments)
    def erase_before(self, at):
        day = local_date(at, ZONE)
        self.document.it.erase(before=day)
        for events in (self.total, self.keyed):
            events.events = [e for e in events.events if local_date(e[0], ZONE) >= day]

    @rule()
    def start_buffering(self):
        self.block.enter_context(buffered())

    @rule(end_block=st.booleans())
    def flush(self, end_block):
        self.block.close() if end_block else flush()

    @precondition(lambda self: self.case.options.get("keep_days"))
    @rule()
    def archive(self):
        self.model.it.archive()

    @rule(window=st.booleans())
    def reload(self, window):
        self.document.reload()
        if window:
            self.document = self.model.objects.with_tracking(days=2).get(pk=self.document.pk)

    @rule(replace=st.booleans())
    def stale_save(self, replace):
        self.stale.title = f"{self.stale.title}."
        (self.model(id=self.stale.pk) if replace else self.stale).save()

    @rule()
    def read_own_writes(self):
        assert_reads(self.case, self.document.it, self.total, *SPAN, ZONE)

    def teardown(self):
        self.read_own_writes()
        self.block.close()
        across = self.model.it.across(self.model.objects(pk=self.document.pk))
        for reader, events in (
            (self.document.it, self.total),
            (fresh(self.document).it, self.total),
            (self.model.it.of(self.document.pk), self.total),
            (across, self.total),
            (self.document.it.browsers("a"), self.keyed),
        ):
            assert_reads(self.case, reader, events, *SPAN, ZONE)
            for name in self.case.all_time:
                assert getattr(reader, name) == self.case.overall[name](events.between(*SPAN, ZONE))
        keys = [("a", self.keyed)]
        assert_ranks(self.case, across.browsers.top, keys, ago(30).date(), NOW.date(), ZONE)
        self.document.delete()
        assert collection(self.model, "_history").count_documents({}) == 0


@every_kind
def test_any_order(db, case):
    configure(timezone=ZONE)
    run_state_machine_as_test(lambda: Machine(case), settings=settings(stateful_step_count=20))
