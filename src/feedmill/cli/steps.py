"""The calls that the step flags of `convert` make."""

from collections.abc import Iterable, Iterator
from typing import Any

from feedmill.cli import images, like
from feedmill.cli.options import Flags, spelled
from feedmill.cli.tokenizing import Tokenizing
from feedmill.columns import names
from feedmill.columns.meaning import BUCKETS
from feedmill.dataset import Dataset
from feedmill.errors import UsageError, listed, quoted
from feedmill.manifest.vocabularies import Saved
from feedmill.packing.collate import INPUT_IDS


class Steps:
    """`given` is from `step_flags.take`."""

    def __init__(self, given: Flags, tokens: Tokenizing) -> None:
        self.given, self._tokens = given, tokens
        self._added: list[str] = []
        self._quantiles: dict[str, int] = {}
        self._late_crosses: list[tuple[list[str], str, int]] = []

    def before_split(self, dataset: Dataset) -> Dataset:
        given = self.given
        if "like" in given:
            # First, since its steps may give distinct values one id.
            return like.apply(dataset.dedup(given["dedup"]) if "dedup" in given else dataset, given)
        # The tokens cannot be selected before they are made.
        selects_last = (
            INPUT_IDS in given.get("select", ()) and INPUT_IDS not in dataset.schema.names
        )
        for method in filter(given.get, ("select", "drop", "rename")[selects_last:]):
            dataset = getattr(dataset, method)(given[method])
        for separator, columns in _by_value(_by_column(given, "split_text", dataset)):
            dataset = dataset.split_text(columns, separator)
        for method in filter(given.get, ("cast", "fill_null", "dedup")):
            dataset = getattr(dataset, method)(given[method])
        for (low, high), columns in _by_value(_by_column(given, "clip", dataset)):
            dataset = dataset.clip(columns, min=low, max=high)
        if "bucketize" in given:
            dataset = self._bucketize(dataset)
        if "cross" in given:
            dataset = self._cross(dataset)
        if "hash" in given:
            buckets = {"buckets": given["buckets"]} if "buckets" in given else {}
            dataset = dataset.hash(self._match(given["hash"], dataset.schema.names), **buckets)
        dataset = self._tokens.apply(dataset)
        return dataset.select(given["select"]) if selects_last else dataset

    def after_split(self, dataset: Dataset) -> Dataset:
        """For the first part, or all the rows. Every fit is made here."""
        given = self.given
        if "sample" in given:
            dataset = self._sample(dataset)
        for count, columns in _by_value(self._quantiles):
            dataset = dataset.bucketize(columns, quantiles=count, into=given.get("bucketize_into"))
        for columns, into, buckets in self._late_crosses:
            dataset = dataset.cross(columns, into=into, buckets=buckets)
        for method in filter(given.get, ("log1p", "normalize")):
            dataset = getattr(dataset, method)(self._match(given[method], dataset.schema.names))
        if given.keys() & {"vocab", "vocab_shared", "vocab_from", "vocab_extend"}:
            dataset = self._vocab(dataset)
        dataset = images.apply(dataset, given)
        return dataset.shuffle(given.get("seed", 0)) if "shuffle" in given else dataset

    def _match(self, patterns: list[str], columns: list[str]) -> list[str]:
        """A pattern means added columns only if it means no other: "I*" leaves I1_bin alone."""
        found, own = [], [name for name in columns if name not in self._added]
        for each in patterns:
            means_own = each not in self._added and names.matching([each], own)
            found += names.match([each], own if means_own else columns)
        return found

    def _bins(self, columns: Iterable[str]) -> list[str]:
        return [self.given.get("bucketize_into", "{}").replace("{}", name) for name in columns]

    def _bucketize(self, dataset: Dataset) -> Dataset:
        """Quantiles are left for after the split."""
        given = self.given
        columns = names.match(given["bucketize"], dataset.schema.names)
        ways = [_named(given, way, columns) for way in ("boundaries", "quantiles")]
        rest = [name for name in columns if all(name not in way for way in ways)]
        bounds, self._quantiles = (
            named | _bare(given, way, rest)
            for way, named in zip(("boundaries", "quantiles"), ways, strict=True)
        )
        if unclear := [name for name in columns if (name in bounds) == (name in self._quantiles)]:
            raise UsageError(
                f"--bucketize needs either boundaries or quantiles for {listed(unclear)}.\n"
                "Give each column one, as in --boundaries age=18,65 --quantiles price=10."
            )
        for boundaries, some in _by_value(bounds):
            dataset = dataset.bucketize(
                some, boundaries=list(boundaries), into=given.get("bucketize_into")
            )
        self._added += [name for name in self._bins(columns) if name not in columns]
        return dataset

    def _cross(self, dataset: Dataset) -> Dataset:
        """One that needs quantiles, even through another cross, is left for after the split."""
        crosses: dict[str, list[str]] = {}
        for first, *rest in self.given["cross"]:
            known = [*dict.fromkeys([*dataset.schema.names, *self._added])]
            into, _, first = first.rpartition("=") if first not in known else ("", "", first)
            columns = self._match([first, *rest], known)
            if len(columns) < 2:
                raise UsageError("each --cross needs two columns or more, as in --cross user,item.")
            if (into := into or "_x_".join(columns)) in known:
                raise UsageError(
                    f"--cross would leave two columns named {quoted(into)}.\n"
                    "Choose another name, as in --cross NAME=A,B."
                )
            crosses[into] = columns
            self._added.append(into)
        buckets = _for_each(self.given, "cross_buckets", list(crosses))
        late = self._bins(self._quantiles)
        for into, columns in crosses.items():
            if into not in buckets:
                raise UsageError(f"the cross {quoted(into)} needs --cross-buckets {into}=N.")
            if set(columns).isdisjoint(late):
                dataset = dataset.cross(columns, into=into, buckets=buckets[into])
            else:
                late.append(into)
                self._late_crosses.append((columns, into, buckets[into]))
        return dataset

    def _sample(self, dataset: Dataset) -> Dataset:
        given, plan = self.given, dataset._plan
        shares, per, weight = given["sample"], given.get("sample_per"), given.get("sample_weight")
        ids = plan.meanings().get(per) if per and per not in plan.source.meanings else None
        if per and ids and ids.kind != BUCKETS and not ids.feature:
            raise UsageError(
                f"{quoted(per)} holds ids by the time that rows are sampled, so --sample cannot "
                "name its values.\nSample first, in a convert of its own."
            )
        self._added += [weight] if weight else []
        seed = given.get("seed", 0)
        return dataset.sample(shares.get(None, shares), per=per, seed=seed, weight=weight)

    def _vocab(self, dataset: Dataset) -> Dataset:
        given, present = self.given, dataset.schema.names
        shared = [self._match(group, present) for group in given.get("vocab_shared", [])]
        in_groups = [name for group in shared for name in dict.fromkeys(group)]
        if repeated := names.repeated(in_groups):
            raise UsageError(f"--vocab-shared has {repeated} in two groups. Join them in one.")
        own = [
            name for name in self._match(given.get("vocab", []), present) if name not in in_groups
        ]
        saved: Flags = {"using": given.get("vocab_from"), "extend": given.get("vocab_extend")}
        if not own and not shared and saved["extend"] is not None:
            own = list(Saved(saved["extend"]).files_for([], present, False))
        limits = {n: _for_each(given, n, own + in_groups) for n in ("min_count", "max_size")}
        for columns in [own] * bool(own or not shared) + shared:
            theirs: Flags = {
                limit: {name: values[name] for name in columns if name in values}
                for limit, values in limits.items()
                if values
            }
            dataset = dataset.vocab(columns, shared=columns is not own, **saved, **theirs)
        return dataset


def _by_column(given: Flags, flag: str, dataset: Dataset) -> dict[str, Any]:
    # Asking for the schema scans a CSV file, which a plain conversion leaves to its engine.
    return names.per_column(flag, given[flag], dataset.schema.names) if flag in given else {}


def _named(given: Flags, flag: str, columns: list[str]) -> dict[str, Any]:
    """The values that `flag` gives by name or pattern to some of `columns`."""
    named = {name: value for name, value in given.get(flag, {}).items() if name is not None}
    if others := [name for name in named if not names.matching([name], columns)]:
        raise UsageError(
            f"{spelled(flag)} names {listed(others)}, and is only for {listed(columns)}."
        )
    return names.per_column(flag, named, columns) if named else {}


def _bare(given: Flags, flag: str, columns: list[str]) -> dict[str, Any]:
    return dict.fromkeys(columns, given[flag][None]) if None in given.get(flag, {}) else {}


def _for_each(given: Flags, flag: str, columns: list[str]) -> dict[str, Any]:
    return _bare(given, flag, columns) | _named(given, flag, columns)


def _by_value(values: dict[str, Any]) -> Iterator[tuple[Any, list[str]]]:
    """So that columns which are treated alike take one step."""
    for value in dict.fromkeys(values.values()):
        yield value, [name for name, each in values.items() if each == value]
