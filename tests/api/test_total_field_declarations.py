"""Which declarations of a total field work, and the errors of those that cannot."""

import pytest
from mongoengine import (
    Decimal128Field,
    DecimalField,
    Document,
    EmbeddedDocument,
    FloatField,
    IntField,
    StringField,
)

from mongoengine_tracking import (
    DeclarationError,
    Tracking,
    UsageError,
    aggregate,
    track,
)
from tests.support.articles import Article
from tests.support.helpers import (
    fresh,
)
from tests.support.models import Page


def test_the_classes_of_one_collection_must_agree():
    class Post(Tracking, Document):
        meta = {"allow_inheritance": True}
        n = IntField()
        views = track()
        a, b = aggregate(), aggregate()

    class Video(Post):
        m = IntField()
        plays = track(total_field="m")
        c = aggregate(cross=["a"])

    for members, message in (
        ({"views": track(total_field="n")}, "views differ in total_field"),
        ({"plays": track()}, "plays differ in total_field"),
        ({"b": aggregate(cross=["a"])}, "only one of them crosses a with b"),
    ):
        with pytest.raises(DeclarationError, match=message):
            type("Photo", (Post,), members)


def test_sorting_by_a_tracker_names_the_remedy(db):
    with pytest.raises(UsageError, match=r"track\(total_field="):
        Page.objects.order_by("-visits")
    with pytest.raises(UsageError, match="its total_field, view_count"):
        Article.objects.order_by("views")


@pytest.mark.parametrize(
    ("field", "options", "message"),
    [
        (IntField, {"total_field": "typo"}, "no field of that name"),
        (IntField, {"total_field": "views"}, "of the type Declared"),
        (IntField, {"total_field": IntField()}, "no field of that name"),
        (StringField, {}, "an IntField or a FloatField"),
        (Decimal128Field, {}, "an IntField or a FloatField"),
        (DecimalField, {"decimal": True}, "Make it a Decimal128Field"),
        (FloatField, {"decimal": True}, "Make it a Decimal128Field"),
        (lambda: IntField(primary_key=True), {}, "primary_key="),
        (lambda: IntField(unique=True), {}, "unique="),
        (lambda: IntField(null=True), {}, "null="),
        (lambda: IntField(min_value=0), {}, "min_value="),
        (lambda: IntField(choices=[0, 1]), {}, "choices="),
        (lambda: IntField(default=1), {}, "default is not 0"),
    ],
)
def test_an_unsuitable_field_fails_with_its_class(field, options, message):
    members = {"n": field(), "views": track(**{"total_field": "n", **options})}
    with pytest.raises(DeclarationError, match=message):
        type("Bad", (Tracking, Document), members)


def test_other_bad_declarations_fail_with_their_class():
    def members(**more):
        return {"n": IntField(), "views": track(total_field="n"), **more}

    base = type("Base", (Tracking, Document), members(meta={"abstract": True}))
    for bases, body, message in (
        ((Tracking, Document), members(likes=track(total_field="n")), "field of its own"),
        ((base,), {"likes": track(total_field="n")}, "field of its own"),
        ((base,), {"n": IntField(db_field="m")}, "changes the type or the db_field"),
        ((Tracking, Document), members(meta={"shard_key": ("n",)}), "shard key"),
        ((Tracking, EmbeddedDocument), members(), "embedded"),
    ):
        with pytest.raises(DeclarationError, match=message):
            type("Bad", bases, body)


def test_it_can_be_added_to_a_class_that_exists_and_inherited(db):
    class Media(Tracking, Document):
        meta = {"allow_inheritance": True}
        n = IntField(default=0)

    class Clip(Media):
        pass

    Clip.track("plays", total_field="n")
    other, clip = Media(n=4).save(), Clip(n=4).save()
    clip.plays.inc()
    assert (Clip.plays.recount(), fresh(other).n, fresh(clip).n) == (1, 4, 1)
