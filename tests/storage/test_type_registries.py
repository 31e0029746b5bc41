"""The application's codecs apply to its own fields, and never to what trackers store."""

import pickle
from dataclasses import dataclass
from decimal import Decimal

import pytest
from bson import SON, Decimal128, Int64, ObjectId, Regex
from bson.codec_options import TypeCodec, TypeDecoder, TypeRegistry
from bson.json_util import RELAXED_JSON_OPTIONS
from mongoengine import Document, ReferenceField
from mongoengine.base import BaseField
from pymongo.errors import OperationFailure

from mongoengine_tracking import Tracking, aggregate, buffered, track
from tests.support.helpers import ago, fresh
from tests.support.models import Account, Blog, Page
from tests.support.type_registries import DECIMALS, DecimalCodec

PRECISE = Decimal("1.000000000000000000001")


def decoding(from_type, function):
    members = {"bson_type": from_type, "transform_bson": staticmethod(function)}
    return TypeRegistry([type("Decoder", (TypeDecoder,), members)()])


@dataclass(frozen=True)
class Code:
    text: str


class CodeCodec(TypeCodec):
    python_type = Code
    bson_type = Regex

    def transform_python(self, value):
        return Regex(value.text)

    def transform_bson(self, value):
        return Code(value.pattern)


class Price(Tracking, Document):
    id = BaseField(primary_key=True)
    band = BaseField()
    sold = track(timezone=lambda price: "Asia/Tokyo" if price.band == Code("east") else "UTC")
    seen = track()
    shops = aggregate()


class Invoice(Document):
    account = ReferenceField(Account)


LOADS = {
    "get": fresh,
    "window": lambda account: Account.objects.with_tracking(days=3).get(),
    "modify": lambda account: Account.objects.modify(new=True, billing_day=1),
    "in_bulk": lambda account: Account.objects.in_bulk([account.pk])[account.pk],
    "reload": lambda account: account.reload(),
    "reference": lambda account: fresh(Invoice(account=account).save()).account,
}
REGISTRIES = {
    "to Decimal and back": DECIMALS,
    "to Decimal only": decoding(Decimal128, Decimal128.to_decimal),
    "to float": decoding(Decimal128, lambda number: float(number.to_decimal())),
}


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
@pytest.mark.parametrize("registry", REGISTRIES.values(), ids=REGISTRIES)
def test_money_is_written_and_read_exactly(connect_with, registry, load):
    connect_with(type_registry=registry)
    account = Account().save()
    account.owed.add(PRECISE)
    loaded = load(account)
    loaded.owed.add(Decimal(1))
    keyed = loaded.owed(endpoints="a")
    assert [keyed.add(Decimal(1), once=key) for key in "kkm"] == [True, False, True]
    assert [bool(loaded.owed.consume(1, day=PRECISE + 4)) for _ in range(2)] == [True, False]
    as_json = load(account).to_json(json_options=RELAXED_JSON_OPTIONS)
    copies = (
        Account.from_json(as_json, json_options=RELAXED_JSON_OPTIONS),
        pickle.loads(pickle.dumps(loaded)),
    )
    for each in (loaded, load(account), *copies):
        assert each.owed.sum == PRECISE + 4
    assert Account.owed.across(Account.objects).today == PRECISE + 4
    assert account.owed.endpoints.sum == {"a": 2}


def test_ids_that_the_application_reads_as_text_still_find_their_rows(connect_with):
    connect_with(type_registry=decoding(ObjectId, str), document_class=SON)
    Page.visits.upsert(url="/")(browsers="a").inc()
    assert Page.objects.get().visits.browsers.sum == {"a": 1}
    blog = Blog().save()
    blog.visits.add(5, ago(100))
    Blog.visits.archive()
    assert fresh(blog).visits.on(ago(100)) == 5


@pytest.mark.mongod("cannot use a decimal as an id")
def test_the_applications_own_types_work_as_keys_and_in_groups(connect_with):
    connect_with(type_registry=TypeRegistry([CodeCodec(), DecimalCodec()]))
    sold = Price.sold.upsert(pk=Decimal("1.5"), defaults={"band": Code("east")})
    with buffered():
        sold(shops="a").inc("2025-06-01 20:00Z")
        Price.seen.of(Decimal("1.5")).inc()
    assert Price.sold.of(Decimal("1.5")).shops.on("2025-06-02") == {"a": 1}
    seen = Price.seen.across(Price.objects)
    assert seen.group_by("band").sum == {Code("east"): 1}
    assert [(price.pk, count) for price, count in seen.top()] == [(Decimal("1.5"), 1)]
    assert [record["id"] for record in seen.records()] == [Decimal("1.5")]


def test_a_querys_error_can_be_pickled(page):
    with pytest.raises(OperationFailure) as caught:
        list(Page.objects(__raw__={"title": {"$nonsense": 1}}))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, copy.details["errmsg"]) == (2, caught.value.details["errmsg"])


DECODERS = {
    "Int64 to int": decoding(Int64, int),
    "Decimal128 to float": REGISTRIES["to float"],
    "float to Decimal": decoding(float, lambda number: Decimal(str(number))),
}


@pytest.mark.parametrize("load", sorted(LOADS.keys() - {"window"}))  # JSON omits a partial load.
@pytest.mark.parametrize("registry", DECODERS.values(), ids=DECODERS)
@pytest.mark.filterwarnings("ignore:No 'json_options'")
def test_no_decoder_keeps_counts_out_of_json(connect_with, registry, load):
    connect_with(type_registry=registry)
    account = Account().save()
    account.calls.add(2**40, ago(1))
    account.calls.add(1.5)
    loaded = LOADS[load](account)
    as_json = loaded.to_json(json_options=RELAXED_JSON_OPTIONS)
    assert loaded.calls.last_days(2) == [2**40, 1.5]

    account.delete()
    (listed,) = Account.objects.from_json(f"[{as_json}]")
    Account.from_json(as_json, True, json_options=RELAXED_JSON_OPTIONS).save(force_insert=True)
    assert Account.objects.get().calls.last_days(2) == listed.calls.last_days(2) == [2**40, 1.5]
