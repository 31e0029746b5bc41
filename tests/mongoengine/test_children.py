"""Trackers on embedded documents."""

import copy
import gc
import pickle

import pytest
from bson import ObjectId
from mongoengine import (
    DictField,
    Document,
    EmbeddedDocument,
    EmbeddedDocumentField,
    EmbeddedDocumentListField,
    GenericEmbeddedDocumentField,
    ListField,
    MapField,
    StringField,
)

from mongoengine_tracking import (
    DeclarationError,
    NotSavedError,
    Tracking,
    UsageError,
    buffered,
    track,
)
from tests.support.helpers import TODAY, ago, collection, fresh, insert, key, stored
from tests.support.models import Book, Cover, Section, Word


class Plain(Document):
    cover = EmbeddedDocumentField(Cover)


class Shelf(EmbeddedDocument):
    id = StringField(default=lambda: str(ObjectId()))
    words = EmbeddedDocumentListField(Word)


class Library(Tracking, Document):
    by_name = MapField(EmbeddedDocumentField(Cover))
    grid = ListField(ListField(EmbeddedDocumentField(Word)))
    anything = GenericEmbeddedDocumentField()
    covers = EmbeddedDocumentListField(Cover)
    shelves = EmbeddedDocumentListField(Shelf)


def children(book):
    sections = list(book.sections)
    paragraphs = [p for section in sections for p in section.paragraphs]
    return [book.cover, *sections, *paragraphs, *(w for p in paragraphs for w in p.words)]


def test_each_child_at_each_depth_has_its_own_counts(book, commands):
    with commands() as sent:
        for number, child in enumerate(children(book), 1):
            child.clicks.add(number)
    assert sorted(sent) == ["find"] + ["update"] * 9  # One in ten checks for days to archive.
    copies = [book, fresh(book), fresh(book).reload(), copy.deepcopy(book)]
    copies += [pickle.loads(pickle.dumps(book)), Book.objects.only("cover", "sections").get()]
    with commands() as sent:
        for each in copies:
            assert [child.clicks.today for child in children(each)] == list(range(1, 10))
    assert sent == []


def test_every_writer_works_on_a_child(book):
    section = book.sections[1]
    section.clicks.set(5, ago(1))
    assert section.clicks.inc(refresh=True) == 1
    with buffered():
        section.clicks.inc()
        book.sections[0].clicks.inc()
        book.visits.inc()
        section.depth.set(0.5)
    for each in (section, fresh(book).sections[1]):
        assert (each.clicks.last_days(2), each.depth.today) == ([5, 2], 0.5)
    section.clicks.erase(TODAY)
    assert section.clicks.sum == 5
    section.clicks.clear()
    assert [s.clicks.sum for s in book.reload().sections] == [1, 0]


def test_a_child_keeps_its_root_alive(book):
    section = Book.objects.get().sections[0]
    gc.collect()
    section.clicks.inc()
    assert fresh(book).sections[0].clicks.today == 1


def test_counts_follow_a_child_through_stale_rewrites_and_moves(book):
    stale = fresh(book)
    book.sections[0].clicks.inc()
    stale.sections.reverse()
    stale.save()
    book.sections[0].clicks.inc()
    stale.drafts.append(stale.sections.pop())
    stale.save()
    stale.drafts[0].clicks.inc()
    Book(id=book.pk, sections=stale.sections, drafts=stale.drafts).save()
    book.reload()
    assert (book.sections[0].clicks.sum, book.drafts[0].title, book.drafts[0].clicks.sum) == (
        0,
        "one",
        3,
    )


def test_reloading_refreshes_children_that_were_held(book):
    held = book.sections[0]
    fresh(book).sections[0].clicks.inc()
    assert held.clicks.today == 0
    book.reload("sections")
    assert held.clicks.today == book.sections[0].clicks.today == 1


def test_a_new_child_counts_once_it_is_saved(book):
    book.sections.append(section := Section())
    assert section.clicks.today == copy.deepcopy(section).clicks.today == 0
    with pytest.raises(NotSavedError, match=r"save\(\)"):
        section.clicks.inc()
    book.save()
    section.clicks.inc()
    assert fresh(book).sections[2].clicks.today == 1


def test_a_removed_child_is_not_written_to(book):
    Book.objects.update(pop__sections=1, unset__cover=True)
    before = stored(book)
    for child in (book.cover, book.sections[1]):
        for write in (child.clicks.inc, child.clicks.clear):
            with pytest.raises(Book.DoesNotExist, match="no stored child"):
                write()
    assert stored(book) == before


def test_a_root_without_the_mixin_is_named_as_the_cause(db):
    plain = Plain(cover=Cover()).save()
    for use in (plain.cover.clicks.inc, lambda: fresh(plain).cover.clicks.today):
        with pytest.raises(NotSavedError, match="Tracking mixin"):
            use()


def test_a_listed_child_needs_an_id(db):
    library = Library(covers=[Cover()]).save()
    with pytest.raises(DeclarationError, match="no stored id"):
        library.covers[0].clicks.inc()


def test_an_id_that_loading_made_up_is_not_trusted(db):
    book = insert(Book, sections=[{"title": "old"}])
    book.title = "changed"
    book.save()
    with buffered(), pytest.raises(DeclarationError, match="no stored id"):
        book.sections[0].clicks.inc()
    book.update(set__sections=book.sections)
    book.reload().sections[0].clicks.inc()
    assert fresh(book).sections[0].clicks.today == 1

    library = insert(Library, shelves=[{"words": [{"id": 1}]}])
    with buffered(), pytest.raises(Library.DoesNotExist):
        library.shelves[0].words[0].clicks.inc()


def test_maps_nested_lists_and_generic_fields(db):
    names = ("a", "a.b", "a%2Eb", "")
    library = Library(
        by_name={name: Cover() for name in names},
        grid=[[Word(id=1)], [Word(id=2)]],
        anything=Cover(),
    ).save()

    def every(root):
        return [*(root.by_name[n] for n in names), root.grid[0][0], root.grid[1][0], root.anything]

    for number, child in enumerate(every(library)):
        child.clicks.add(number)
    assert [child.clicks.today for child in every(fresh(library))] == list(range(7))


def test_a_child_has_no_class_level_trackers(db):
    for call in (lambda c: c.of(1), lambda c: c.upsert(id=1), lambda c: c.across(Book.objects)):
        with pytest.raises(UsageError, match="embedded"):
            call(Word.clicks)


@pytest.fixture
def gem_book(db):
    inside = {key(ago(1)): {"9": 4}, key(TODAY): {"9": 2}}
    sections = [{"_id": ObjectId(), "clicks": 7}, {"_id": ObjectId(), "clicks_data": inside}]
    return insert(Book, sections=sections)


def test_counts_inside_a_child_are_read_and_survive_a_rewrite(gem_book):
    gem_book.sections[1].clicks.inc()
    gem_book.sections.reverse()
    gem_book.save()
    for book in (gem_book, fresh(gem_book), pickle.loads(pickle.dumps(gem_book))):
        clicks = book.sections[0].clicks
        assert (clicks.last_days(2), clicks.sum, clicks.first_value) == ([4, 3], 7, 4)
    assert stored(gem_book)["sections"][1]["clicks"] == 7


def test_counts_inside_a_child_can_be_erased_for_good(gem_book):
    stale, racing = fresh(gem_book), fresh(gem_book)
    gem_book.sections[1].clicks.erase(TODAY)
    assert "clicks_data" not in stored(gem_book)["sections"][1]
    racing.sections[1].clicks.set(1)
    stale.sections.reverse()
    stale.save()
    assert fresh(gem_book).sections[0].clicks.last_days(2) == [4, 1]
    assert racing.sections[1].clicks.last_days(2) == [4, 1]


def test_a_childs_old_days_are_archived_and_deleted_with_the_root(book, checked):
    clicks = book.sections[0].clicks
    for days in range(45):
        clicks.inc(ago(days))
    assert collection(Book, "_history").count_documents({}) > 0
    assert fresh(book).sections[0].clicks.all_values == [1] * 45
    clicks.erase(ago(20).date())
    assert clicks.sum == fresh(book).sections[0].clicks.sum == 44
    book.delete()
    assert collection(Book, "_history").count_documents({}) == 0


def test_children_given_to_another_root_leave_the_first_its_counts(book):
    book.sections[0].clicks.add(5)
    other = Book(sections=book.sections).save()
    book.sections[0].clicks.inc()
    other.sections[0].clicks.inc()
    assert [each.sections[0].clicks.sum for each in (book, fresh(book), fresh(other))] == [6, 6, 1]


def test_a_projection_into_a_child_brings_the_ids_that_find_its_counts(gem_book, book):
    book.sections[0].paragraphs[0].clicks.add(5)
    for narrow in (
        Book.objects.only("sections.paragraphs.words"),
        Book.objects.exclude("sections.id", "sections.paragraphs.id"),
    ):
        assert narrow.get(pk=book.pk).sections[0].paragraphs[0].clicks.sum == 5
        assert narrow.get(pk=gem_book.pk).sections[1].clicks.sum == 6


def test_a_childs_own_zone_is_not_guessed_from_a_part_of_it(db):
    class Branch(Tracking, EmbeddedDocument):
        name = StringField()
        tz = StringField()
        sales = track(timezone=lambda branch: branch.tz)

    class Chain(Tracking, Document):
        branch = EmbeddedDocumentField(Branch)

    Chain(branch=Branch(name="a", tz="Asia/Tokyo")).save().branch.sales.inc("2025-05-31 20:00Z")
    assert Chain.objects.only("branch").get().branch.sales.on("2025-06-01") == 1
    with pytest.raises(UsageError, match="Load it whole"):
        Chain.objects.only("branch.name").get().branch.sales.on("2025-06-01")


def test_children_in_untyped_fields_and_bulk_inserts(db):
    class Loose(Tracking, Document):
        things = DictField()

    loose = Loose(things={"a": Cover()})
    Loose.objects.insert([loose], load_bulk=False)
    loose.things["a"].clicks.inc()
    loaded = Loose.objects.get()
    assert loaded.things["a"].clicks.today == 1
