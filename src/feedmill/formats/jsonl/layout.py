"""Whether a file has one object a line, one array of them, or objects that span lines."""

import json
import re
from dataclasses import dataclass

from feedmill import _native

HEAD_BYTES = 64 << 10


@dataclass(frozen=True)
class JsonLayout:
    """The native kernels read the first three fields by name."""

    by_line: bool
    skip: bool = False
    opaque: tuple[str, ...] = ()
    """Top-level keys whose values are wanted as text, whatever their shape."""
    start: int = 0
    """After the bracket, in an array."""

    @property
    def is_array(self) -> bool:
        return self.start > 0


def find_layout(head: bytes) -> JsonLayout:
    if opening := re.match(rb"\s*\[(?=\s*([{\]]|\Z))", head):
        return JsonLayout(by_line=False, start=opening.end())
    # A first line that is cut short must not pass for the start of a longer object.
    first_line = re.match(rb"\s*[^\r\n]*", head)
    assert first_line is not None
    _, _, _, (fault, at), _, _ = _native.survey_json(first_line[0], JsonLayout(True), True)
    if fault == "more" and head[at : at + 1] == b"{":
        return JsonLayout(by_line=False)
    if fault == "unfinished" and first_line.end() < len(head):
        is_indented = re.match(rb'[\r\n]+([ \t]|[}"])', head[first_line.end() :])
        return JsonLayout(by_line=not is_indented)
    return JsonLayout(by_line=True)


def recognises(head: bytes) -> bool:
    """Whether it starts with a whole JSON object, or with one that runs on past `head`."""
    text = head.decode(json.detect_encoding(head), errors="replace").encode()
    if not re.match(rb'\s*(\[\s*)?\{\s*["}]', text):
        return False
    layout = find_layout(text)
    rows, _, _, (fault, at), _, _ = _native.survey_json(text[layout.start :], layout, True)
    if rows:
        # A later line that is damaged JSON is for the reader to report. Prose is no JSON at all.
        return fault != "row" and not (fault == "more" and layout.is_array)
    # A cut can fall inside a word or an escape, a few bytes before the end.
    is_cut = len(text) > 1000 and layout.start + at > len(text) - len(b"\\ud83d\\ude00")
    return is_cut or fault in ("depth", "repeat", "surrogate")
