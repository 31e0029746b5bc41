"""A page's commands depend on its panels, and on batches of documents.

DOCUMENTS=10000 runs this at full size.
"""

import os

import pytest
from pymongo.collection import Collection

from mongoengine_tracking import buffered
from tests.support.helpers import NOW, collection, key
from tests.web.dashboard_support import Product, Story, client, rows, table

pytestmark = pytest.mark.mongod("takes minutes over this many documents")
DOCUMENTS = int(os.environ.get("DOCUMENTS", 1100))


@pytest.fixture
def first(db):
    story = Story(url="/first").save()
    story.views(countries="GB").inc()
    return story


def add_stories(numbers):
    row = collection(Story, "_aggregates").find_one({}, {"_id": 0})
    stored = [{"url": f"/{n}", "views_data": {key(NOW): {"3": n}}} for n in numbers]
    ids = collection(Story).insert_many(stored).inserted_ids
    collection(Story, "_aggregates").insert_many(row | {"story_id": id_} for id_ in ids)


@pytest.mark.parametrize(
    "query", ["", "id={pk}", "per=countries&key=GB", "list=id&q=/", "list=id&order=trending"]
)
def test_commands_grow_only_by_batches_of_documents(first, commands, query):
    site, sent = client(Story), []
    site.get("/")  # Checks the indexes, once.
    for numbers in (range(1, 10), range(10, DOCUMENTS)):
        add_stories(numbers)
        with commands() as names:
            assert rows(site.get(f"/?source=Story&{query.format(pk=first.pk)}"))
        sent.append(names)
    assert len(sent[0]) <= 5
    # For each further batch: the documents, their ids, their rows, and the end of those rows.
    assert len(sent[1]) <= len(sent[0]) + 4 * (DOCUMENTS // 1000)


def test_a_panel_reads_its_documents_once_and_each_aggregates_rows_once(db, monkeypatch):
    product = Product(name="Tea").save()
    product.sales(countries="GB").inc()
    product.buyers(countries="GB").add("ann")
    read, real = [], Collection.find

    def find(self, query=None, projection=None, *args, **options):
        if any(path.startswith(("sales_data", "hashes")) for path in projection or ()):
            read.append(self.name)
        return real(self, query, projection, *args, **options)

    monkeypatch.setattr(Collection, "find", find)
    site = client(Product)
    assert len(rows(site.get("/?source=Product&tracker=sales"))) == 2
    assert read == ["product", "product", "product_aggregates"]  # The second loads the winners.
    read.clear()
    assert len(rows(site.get("/?source=Product&tracker=buyers"))) == 2
    assert read.count("product_sketches") == 2  # The total's slots, and the countries'.


def test_a_csv_loads_names_as_it_sends_them(first, commands):
    add_stories(range(1, DOCUMENTS))
    with commands() as names:
        response = client(Story).get("/export.csv?source=Story&list=id")
        begun = len(names)
        lines = table(response)
    assert begun < len(names) <= begun + DOCUMENTS // 1000
    assert [line[0] for line in lines[1:-2]] == [f"/{n}" for n in range(DOCUMENTS - 1, 1, -1)]


def test_every_kind_sends_the_same_commands(db, commands):
    site, sent = client(Product), []
    for count in (1, 150):
        products = Product.objects.insert([Product(name=str(n)) for n in range(count)])
        with buffered():
            for product in products:
                product.sales.inc()
                product.stock.set(1)
                product.buyers.add(product.name)
                product.wait.observe(1)
        site.get("/?days=7")
        with commands() as names:
            assert len(rows(site.get("/?days=7"))) == 4 * min(count, 6)
        sent.append(names)
    assert sent[0] == sent[1]
