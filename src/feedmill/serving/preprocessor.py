"""The Preprocessor: the steps that made a dataset's values, for requests and for other data."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from feedmill.columns import invalid, json_text, json_values, meaning, names
from feedmill.columns.names import Names
from feedmill.dataset import Dataset
from feedmill.errors import FeedmillError, RowError, UsageError
from feedmill.plan.route import Route
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import flag
from feedmill.serving import applying, chats, decoding, files, requests
from feedmill.serving.compiling import compile_columns
from feedmill.serving.rebuilding import Rebuilder, checked_maps
from feedmill.steps.map import BatchFunction


class Preprocessor:
    """Gives a request the values that a write's rows got. `Preprocessor.load` makes one.

    It pickles, and many threads may call it.
    """

    def __init__(self, _rebuilder: Rebuilder, _drop: Names | None = None) -> None:
        self._plan = _rebuilder.for_requests()
        every, saved = json_text.visible(self._plan.schema).names, _rebuilder.saved
        dropped = {*saved.dropped, *names.match([] if _drop is None else [_drop], every)}
        if not (outputs := [name for name in every if name not in dropped]):
            raise UsageError("drop would leave no columns. Keep at least one.")
        self._rebuilder = replace(_rebuilder, saved=replace(saved, dropped=sorted(dropped)))
        self._route = self._rebuilder.route(self._plan, outputs)
        self._schema = pa.schema(map(self._plan.schema.field, outputs))
        # The program makes what it can, and gives up on any value that needs a rule or an error.
        self._program, compiled = compile_columns(self._plan, outputs)
        self._rest = Route(self._plan.steps, [name for name in outputs if name not in compiled])
        self._meanings = self._plan.meanings()
        self._chats = chats.inputs_of(self._plan)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        drop: Names | None = None,
        maps: Sequence[BatchFunction] = (),
        trust_remote_code: bool = False,
    ) -> Self:
        """Takes a written dataset's folder, or a file that `save` wrote.

        `drop` names outputs that are not wanted, such as the label, which requests then need not
        bring. `maps` gives the functions of the `map` steps, in order, since none is stored.
        """
        is_trusted = flag("trust_remote_code", trust_remote_code)
        saved, name = files.load(path)
        return cls(Rebuilder(saved, name, checked_maps(saved, name, maps), is_trusted), drop)

    def __reduce__(self) -> tuple[type[Self], tuple[Rebuilder]]:
        return type(self), (self._rebuilder,)

    def __repr__(self) -> str:
        steps = " | ".join(step.name for step in self._plan.steps) or "no steps"
        return f"<Preprocessor: {steps}>"

    @property
    def inputs(self) -> pa.Schema:
        """The keys that a request must have."""
        needed = set(map(json_text.column_of, self._route.needed[0]))
        return pa.schema(each for each in self._plan.source.schema if each.name in needed)

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each column of ids, the rows that its embedding table needs."""
        sizes = meaning.vocab_sizes(self._meanings)
        return {name: sizes[name] for name in self._route.wanted if name in sizes}

    def row(self, request: Mapping[str, Any], /) -> dict[str, Any]:
        """One request's values. None is null, and keys that are not needed are ignored."""
        made = self._program.of_row(request) if self._program else None
        if made is not None and not self._rest.wanted:
            return made
        route = self._route if made is None else self._rest
        try:
            rest = self._through(route, partial(requests.of_rows, [request]))
        except RowError as error:
            raise FeedmillError(f"the request: {error.problem}") from error.__cause__
        made = {**(made or {}), **chats.to_row(rest, self._schema)}
        return {name: made[name] for name in self._route.wanted}

    def batch(self, rows: Any) -> pa.RecordBatch:
        """Takes a list of dicts, a dict of columns, a frame or an Arrow table."""
        program, made = self._program, None
        if (columns := requests.as_columns(rows)) is not None:
            convert = partial(requests.of_columns, columns)
            made = program.of_columns(columns) if program else None
        else:
            convert = partial(requests.of_rows, rows := list(rows))
            made = program.of_rows(rows) if program else None
        if made is not None and not self._rest.wanted:
            return made
        try:
            rest = self._through(self._route if made is None else self._rest, convert)
            if made is not None and len(made) != len(rest):
                made, rest = None, self._through(self._route, convert)
        except RowError as error:
            raise error.at("the batch", error.row) from error.__cause__
        own = set(rest.schema.names)
        arrays = [(rest if n in own or made is None else made)[n] for n in self._route.wanted]
        # With the schema, Arrow would cast tools to structs that do not hold them.
        types = (
            each.with_type(array.type) for each, array in zip(self._schema, arrays, strict=True)
        )
        return pa.RecordBatch.from_arrays(
            arrays, schema=pa.schema(types) if self._chats else self._schema
        )

    def apply(self, source: Any) -> Dataset:
        """The same steps on a Dataset, or whatever `read` takes. Nothing is fitted again."""
        plan = applying.conformed(source, self._rebuilder.saved, self.inputs, self._chats)
        dataset = Dataset(self._rebuilder.onto(plan, self._route))
        is_as_wanted = dataset.schema.names == self._route.wanted
        return dataset if is_as_wanted else dataset.select(self._route.wanted)

    def decode(self, col: str, ids: Iterable[Any] | int) -> Any:
        """The values that a vocabulary's ids stand for, in the same shape. 0 gives None."""
        names.require(col, self._plan.schema.names)
        return decoding.values_of(self._plan.steps, col, self._meanings.get(col), ids)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, whole or not at all, which `load` takes. `drop` is saved too."""
        files.save(self._rebuilder.saved, path)

    def _through(
        self, route: Route, convert: Callable[[pa.Schema], pa.RecordBatch]
    ) -> pa.RecordBatch:
        needed = list(map(self._plan.source.schema.field, route.needed[0]))
        structs = [each for each in needed if each.name in self._chats and each.type.num_fields]
        batch = convert(
            pa.schema(c.with_type(json_values.JSON) if c in structs else c for c in needed)
        )
        for column in structs:
            batch = chats.as_trained(batch, column, self._chats[column.name])
        if not len(batch):
            return pa.record_batch(
                [pa.nulls(0, self._schema.field(n).type) for n in route.wanted], route.wanted
            )
        # An unknown value or key is what a server expects.
        with warning_counts.collected(), invalid.named(batch):
            for step, wanted in zip(route.steps, route.needed[1:], strict=True):
                batch = step.apply(batch, wanted)
        return batch.select(route.wanted)
