"""The warnings of one read, each given once however many files call for it."""

from collections.abc import Iterable, Mapping, Sequence

from feedmill.errors import counted, warn
from feedmill.formats.plaintext.blocks import TextSurvey

Guesses = Mapping[str, str]
"""What was guessed, by the option that overrides it."""

_MOST_COLUMNS_NAMED = 3


def spellings(option: str) -> str:
    return f"{option}= or --{option.replace('_', '-')}"


def warn_of_files(files: Iterable[tuple[TextSurvey, Guesses]], *, advise: bool = True) -> None:
    """One line for all the unusual guesses, and one for all the skipped rows."""
    names: dict[str, None] = {}
    first: dict[str, tuple[str, str]] = {}
    skipping = []
    for survey, guesses in files:
        content = survey.content
        if content.is_guess:
            guesses = {"encoding": f"the encoding is {content.encoding}", **guesses}
        for option, guess in guesses.items():
            names[content.name] = None
            first.setdefault(option, (content.name, guess))
        skipping += [survey] if survey.skipped else []
    if names:
        name, *others = names
        more = f" (and {counted(len(others), 'more file')})" if others else ""
        each = (
            f"{'' if where == name else f'in {where} '}{guess}"
            + (f" ({spellings(option)})" if advise else "")
            for option, (where, guess) in first.items()
        )
        warn(f"{name}{more}: guessed that {'; '.join(each)}.")
    if skipping:
        offset, problem = skipping[0].first_skipped
        total = counted(sum(survey.skipped for survey in skipping), "bad row")
        warn(f"skipped {total}. The first is in {skipping[0].content.described(offset, problem)}.")


def warn_of_text_columns(reasons: Sequence[str]) -> None:
    """Each reason is a sentence or two on a column that is text, but may not be meant as text."""
    if reasons:
        rest = len(reasons[_MOST_COLUMNS_NAMED:])
        more = [f"The same goes for {counted(rest, 'more column')}."] if rest else []
        keep = 'To keep a column as text with no warning, give it the type "string" in'
        warn(" ".join([*reasons[:_MOST_COLUMNS_NAMED], *more, keep, f"{spellings('types')}."]))
