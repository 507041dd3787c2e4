"""Just enough of Thrift's compact protocol to move a row group, and to read its statistics.

A struct is a dict from field id to (type, value). Values that are never looked into stay as bytes.
"""

from typing import Any

Struct = dict[int, tuple[int, Any]]

TRUE, I16, I32, I64, BINARY, LIST, STRUCT = 1, 4, 5, 6, 8, 9, 12
_FALSE, _BYTE, _DOUBLE, _SET = 2, 3, 7, 10
_INTEGERS = (I16, I32, I64)


class _Reader:
    def __init__(self, data: bytes, at: int) -> None:
        self.data = data
        self.at = at

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def varint(self) -> int:
        number = shift = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
            shift += 7

    def struct(self) -> Struct:
        fields: Struct = {}
        field_id = 0
        while header := self.take(1)[0]:
            kind = header & 0x0F
            field_id = field_id + (header >> 4) if header >> 4 else self.value(I16)
            # A field's header holds its boolean.
            fields[field_id] = kind, (b"" if kind in (TRUE, _FALSE) else self.value(kind))
        return fields

    def value(self, kind: int) -> Any:
        if kind in _INTEGERS:
            zigzag = self.varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == STRUCT:
            return self.struct()
        if kind == BINARY:
            return self.take(self.varint())
        if kind in (LIST, _SET):
            header = self.take(1)[0]
            count = header >> 4 if header >> 4 < 15 else self.varint()
            return header & 0x0F, [self.value(header & 0x0F) for _ in range(count)]
        return self.take({TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind])


def decode(data: bytes, at: int = 0) -> Struct:
    return _Reader(data, at).struct()


def encode(fields: Struct) -> bytes:
    out = bytearray()
    _put(out, STRUCT, fields)
    return bytes(out)


def _put(out: bytearray, kind: int, value: Any) -> None:
    if kind in _INTEGERS:
        _put_varint(out, (value << 1) ^ (value >> 63))
    elif kind == BINARY:
        _put_varint(out, len(value))
        out += value
    elif isinstance(value, bytes):
        out += value
    elif kind == STRUCT:
        previous = 0
        for field_id, (field_kind, field_value) in value.items():
            if 0 < field_id - previous < 16:
                out.append((field_id - previous) << 4 | field_kind)
            else:
                out.append(field_kind)
                _put(out, I16, field_id)
            _put(out, field_kind, field_value)
            previous = field_id
        out.append(0)
    else:
        item_kind, items = value
        out.append(min(len(items), 15) << 4 | item_kind)
        if len(items) >= 15:
            _put_varint(out, len(items))
        for item in items:
            _put(out, item_kind, item)


def _put_varint(out: bytearray, number: int) -> None:
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
