"""Brings a day's columns to the types and the order that a dataset's had."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from feedmill.appending.fits import OVERWRITE, Fits
from feedmill.appending.same_steps import is_applied
from feedmill.columns import display, features, json_text, json_values, nested, strict
from feedmill.columns.names import MissingColumn
from feedmill.columns.types import with_wide_indices
from feedmill.columns.value_counts import is_bytes
from feedmill.errors import FeedmillError, RowError, by_number, how_to_read_as, listed, quoted
from feedmill.formats import tfrecord
from feedmill.plan.conform import Conform
from feedmill.plan.plan import Plan
from feedmill.plan.step import Step
from feedmill.runtime import warning_counts
from feedmill.sources.file_rows import LABEL, FileRowSource
from feedmill.sources.files import FileSource
from feedmill.steps.filter import with_types
from feedmill.steps.vocab import Vocab

Types = Mapping[str, pa.DataType]


class Retype(Conform):
    """A strict `Conform` whose messages are about an append."""

    dataset: str

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        arrays = [self._cast(batch.column(name), name) for name in wanted]
        return pa.RecordBatch.from_arrays(arrays, wanted) if wanted else batch

    def _cast(self, array: pa.Array, name: str) -> pa.Array:
        if name not in self._changed:
            return array
        target = self.schema.field(name).type
        try:
            made = strict.cast(array, target, name)
        except RowError as error:
            problem = error.problem.partition("\n")[0]
            if strict.mismatch(array.type, target, name):
                problem = _other_type(name, array.type, target, self.dataset)
            way_out = _way_out(name, target)
            raise RowError(error.row, f"{problem}\n{way_out}") from error.__cause__
        if pa.types.is_floating(nested.leaf_type(target)):
            warning_counts.add(
                f"column {quoted(name)} is {target} in {self.dataset}, so {{count}} of its new "
                "values {count:was|were} rounded. Cast them first to spare this warning.",
                _rounded(array, made),
            )
        return made


def of_inputs(own: Sequence[Step], fits: Fits) -> Types:
    """Those of the dataset's raw columns that the steps read."""
    if not own:
        return _by_name(fits.manifest.schema)
    if any(map(is_applied, own)):
        return {}
    if len(own) < len(fits.manifest._steps) or fits.outline.problem:
        return _traced(own, fits)
    needed = needed_by(own)
    return {name: kind for name, kind in _by_name(fits.outline.inputs).items() if name in needed}


def needed_by(steps: Sequence[Step]) -> set[str]:
    wanted = steps[-1].schema.names
    for step in reversed(steps):
        wanted = step.inputs_for(wanted)
    return set(map(json_text.column_of, wanted))


def parsed_as(plan: Plan, types: Types, fits: Fits) -> Plan:
    """One day's ids may all look like numbers, its prices like integers, and a class be absent.

    `plan` has only the steps that `read` added.
    """
    if isinstance(source := plan.source, FileRowSource):
        label = fits.outline.meanings.get(LABEL) or fits.manifest._meanings.get(LABEL)
        return plan.as_read_from(source.with_classes(features.classes_of(label))) if label else plan
    plain = {
        name: kind if json_values.is_json(kind) else nested.unwrapped_type(kind)
        for name, kind in types.items()
    }
    # A TFRecord file does not tell a list of one value from that value.
    has_lists = isinstance(source, FileSource) and source.format is tfrecord.FORMAT
    flat = {
        name: kind
        for name, kind in plain.items()
        if nested.leaf_type(kind) != pa.null()
        and (not kind.num_fields or (has_lists and nested.is_list(kind)))
    }
    with suppress(MissingColumn):
        (typed := with_types(plan, flat)).schema  # noqa: B018 (it scans)
        return typed
    present = set(source.schema.names)
    return with_types(plan, {name: kind for name, kind in flat.items() if name in present})


def conformed(plan: Plan, types: Types, free: Container[str], rows: str, dataset: str) -> Plan:
    """Other columns follow these, as they are. `rows` and `dataset` are names for messages."""
    given = _by_name(json_text.visible(plan.schema))
    present = ((name, kind) for name, kind in types.items() if name in given)
    wanted = {n: given[n] if n in free else with_wide_indices(kind) for n, kind in present}
    wanted |= {name: kind for name, kind in given.items() if name not in wanted}
    if list(wanted.items()) == list(_by_name(plan.schema).items()):
        return plan
    for name, kind in wanted.items():
        # Floats may all be NaN, which is how pandas spells a blank column of any type.
        may_be_blank = pa.types.is_floating(given[name]) or pa.types.is_null(kind)
        if not may_be_blank and given[name] != kind and strict.mismatch(given[name], kind, name):
            problem = _other_type(name, given[name], kind, dataset)
            raise FeedmillError(f"{rows}: {problem}\n{_way_out(name, kind)}")
    step = Retype.to(plan.schema, pa.schema(wanted))
    step.dataset = dataset
    return plan.then(step)


def require(columns: Sequence[str], schema: pa.Schema, rows: str, dataset: str) -> None:
    if missing := [name for name in columns if schema.get_field_index(name) < 0]:
        raise FeedmillError(
            f"{rows} lacks the {by_number(missing, 'column', 'columns')} {listed(missing)}, "
            f"which the rows in {dataset} had.\nAdd {by_number(missing, 'it', 'each')}, if only as "
            "nulls, or if it has another name, give it this one where it is made."
        )


def refuse_extra(schema: pa.Schema, wanted: pa.Schema, rows: str, dataset: str) -> None:
    if extra := [n for n in json_text.visible(schema).names if wanted.get_field_index(n) < 0]:
        raise FeedmillError(
            f"{rows} has the {by_number(extra, 'column', 'columns')} {listed(extra)}, which "
            f"{dataset} lacks.\nRead just the others, with columns= or --columns. To keep "
            f"{by_number(extra, 'it', 'them')}, write all the rows again, {OVERWRITE}."
        )


def _traced(own: Sequence[Step], fits: Fits) -> Types:
    """With no record of the raw columns, those that are handed on or numbered still tell."""
    found = {}
    for column in fits.manifest.schema:
        name, kind = column.name, column.type
        for step in reversed(own):
            if name not in step.schema.names:
                break
            if isinstance(step, Vocab) and name in step.columns:
                table = fits.vocabularies.get(name)
                if table is None or kind.num_fields or not is_bytes(table["value"].type):
                    break
                kind = table["value"].type
            elif (name := step.origin(name)) is None:
                break
        else:
            found[name] = kind
    return found


def _by_name(schema: pa.Schema) -> dict[str, pa.DataType]:
    return dict(zip(schema.names, schema.types, strict=True))


def _rounded(given: pa.Array, made: pa.Array) -> int:
    while nested.is_list((given := nested.unwrapped(given)).type):
        given, made = (nested.list_parts(nested.unwrapped(each))[1] for each in (given, made))
    if not pa.types.is_floating(given.type) or given.type.bit_width <= made.type.bit_width:
        return 0
    is_changed = pc.not_equal(given.cast(pa.float64()), nested.unwrapped(made).cast(pa.float64()))
    return int(pc.and_not(is_changed, pc.is_nan(given)).true_count)


def _other_type(name: str, given: pa.DataType, wanted: pa.DataType, dataset: str) -> str:
    before = "had only nulls" if pa.types.is_null(nested.leaf_type(wanted)) else f"was {wanted}"
    return f"column {quoted(name)} is {given}, and {before} when {dataset} was made."


def _way_out(name: str, wanted: pa.DataType) -> str:
    again = f"rite all the rows again, {OVERWRITE}, and"
    # No text spells such a type.
    if nested.holds(wanted, pa.types.is_struct):
        return f'Correct it. Or w{again} with the type "json" in types= or --types, for any keys.'
    if pa.types.is_null(nested.leaf_type(wanted)):
        return f"W{again} with its type in types= or --types."
    spelled = display.type_name(nested.unwrapped_type(wanted))
    return (
        f"Correct it, or convert it with {how_to_read_as(spelled, name)}. Or w{again} with a "
        "type that holds every day's values."
    )
