"""Which text of a rendered chat is learnt, by `train_on`, the prompt and the messages' weights."""

from collections import defaultdict

from feedmill.models.chat_template import Rendering
from feedmill.models.messages import ASSISTANT, Message
from feedmill.models.turn_tracking import Part

Span = tuple[int, int]
"""From one character of the text up to another."""
Marked = tuple[str, list[Span]]
"""A text, and the parts of it that are learnt."""

TRAIN_ON = ("assistant", "last", "all")

_UNCLEAR = (
    "it does not show which text is the assistant's, which {% generation %} and "
    "{% endgeneration %} around each turn's text would"
)


def spans(rendering: Rendering, train_on: str, first: int) -> list[Span]:
    """In order. The messages before `first` are the prompt. Raises ValueError if it cannot tell."""
    if train_on == "all":
        return _all_but_unweighted(rendering, first)
    chat, turns = rendering.chat, rendering.turns
    answers = [index for index, message in enumerate(chat) if message["role"] == ASSISTANT]
    candidates = answers[-1:] if train_on == "last" else answers
    wanted = {index for index in candidates if index >= first and not _is_unweighted(chat[index])}
    if wanted and not turns:
        raise ValueError(_UNCLEAR)
    if len(wanted) == len(answers):
        return [(start, stop) for start, stop, _ in turns]
    if not wanted:
        return []
    turns = [turn for turn in turns if turn.start < turn.stop or _is_assistants(turn)] or turns
    owners = [owner if owner in answers else None for owner in _owners(turns, chat)]
    if owners[0] is None:
        # The tags are in no loop over the messages, so only their order can tell.
        if len(turns) != len(answers):
            raise ValueError(_UNCLEAR)
        owners = [*answers]
    # Some templates end a turn only at the next message, or after the last.
    found, last = [], None
    for (start, stop, _), owner in zip(turns, owners, strict=True):
        if (last := last if owner is None else owner) in wanted:
            found.append((start, stop))
    return found


def _all_but_unweighted(rendering: Rendering, first: int) -> list[Span]:
    chat, text, _, parts = rendering
    owners = _owners(parts, chat)

    def written_for(index: int) -> list[Span]:
        if found := [part[:2] for part, of in zip(parts, owners, strict=True) if of == index]:
            return found
        # Many templates write a system message ahead of their loop, and some leave it out.
        if not isinstance(content := chat[index].get("content"), str):
            raise ValueError(f"it does not show which text is that of message {index + 1}")
        start = text.find(content := content.strip())
        return [(start, start + len(content))] if start >= 0 else []

    skipped = [
        span
        for index in range(first, len(chat))
        if _is_unweighted(chat[index])
        for span in written_for(index)
    ]
    if first:
        start, stop = next(iter(written_for(first)), (len(text), len(text)))
        # The header of an answer is the end of its prompt.
        starts = (turn.start for turn in rendering.turns if start <= turn.start < stop)
        skipped.append((0, next(starts, start)))
    kept, at = [], 0
    for start, stop in sorted(skipped):
        kept.append((at, start))
        at = max(at, stop)
    return [(start, stop) for start, stop in [*kept, (at, len(text))] if start < stop]


def _is_assistants(turn: Part) -> bool:
    return turn.message is None or bool(turn.message["role"] == ASSISTANT)


def _is_unweighted(message: Message) -> bool:
    return bool(message.get("weight") == 0)


def _owners(parts: list[Part], chat: list[Message]) -> list[int | None]:
    """Each part's message, by its place in the chat. None where that cannot be told."""
    places = {id(message): index for index, message in enumerate(chat)}
    # A template's copies of one role's messages are in their order, if it has copied them all.
    copies = defaultdict[str, dict[int, None]](dict)
    for _, _, message in parts:
        if message is not None and id(message) not in places:
            copies[str(message["role"])][id(message)] = None
    for role, ids in copies.items():
        originals = [index for index, message in enumerate(chat) if message["role"] == role]
        if len(originals) == len(ids):
            places.update(zip(ids, originals, strict=True))
    return [places.get(id(part.message)) for part in parts]
