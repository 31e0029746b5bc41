"""Codecs that applications put in their connection's `type_registry`."""

from decimal import Decimal

from bson import Decimal128
from bson.codec_options import TypeCodec, TypeRegistry


class DecimalCodec(TypeCodec):
    python_type = Decimal
    bson_type = Decimal128

    def transform_python(self, value):
        return Decimal128(value)

    def transform_bson(self, value):
        return value.to_decimal()


DECIMALS = TypeRegistry([DecimalCodec()])
