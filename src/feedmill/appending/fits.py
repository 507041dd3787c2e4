"""What a stored dataset has fitted, loaded when it is first needed."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import pyarrow as pa

from feedmill.columns.meaning import digest_of_values
from feedmill.manifest import saved_steps, vocabularies
from feedmill.manifest.saved_steps import SavedSteps, Written
from feedmill.runtime import parallel
from feedmill.steps.vocab import Vocab

OVERWRITE = "with overwrite=True or --overwrite in place of the append"


class Fits:
    """Each table is one object, wherever it is named."""

    def __init__(self, dataset: Written) -> None:
        self.dataset, self.manifest, self.name = dataset, dataset.manifest, dataset.name

    @cached_property
    def vocabularies(self) -> dict[str, pa.Table]:
        """By the manifest's keys."""
        (_, storage, folder, name), files = self.dataset, self.manifest._vocabularies
        distinct = {file.name: file for file in files.values()}
        tables = parallel.run_tasks(
            partial(vocabularies.load, storage, folder, name), distinct.values()
        )
        by_name = dict(zip(distinct, tables, strict=True))
        return {key: by_name[file.name] for key, file in files.items()}

    @cached_property
    def saved(self) -> SavedSteps:
        return saved_steps.in_dataset(self.dataset, loaded=self.vocabularies)

    @cached_property
    def outline(self) -> SavedSteps:
        """`saved`, without the cost of its vocabularies."""
        return saved_steps.in_dataset(self.dataset, with_vocabularies=False)

    def every_vocabulary(self) -> Iterator[tuple[str, pa.Table]]:
        """With the column that each was fitted on. A rewritten dataset has them only in steps."""
        for key, table in self.vocabularies.items():
            yield self.manifest._vocabularies[key].fitted_as or key, table
        for step in self.saved.steps:
            if step.record["step"] == Vocab.name:
                yield from step.fitted.items()

    def checksums(self, tables: Mapping[str, pa.Table]) -> dict[str, str]:
        """Of those that are files."""
        files = self.manifest._vocabularies
        known = {id(table): files[key].checksum for key, table in self.vocabularies.items()}
        return {name: known[id(table)] for name, table in tables.items() if id(table) in known}


def starts_with(vocabulary: pa.Table, other: pa.Table) -> bool:
    """Whether it gives each of the other's values the same id."""
    values, others = vocabulary["value"][: len(other)], other["value"]
    return digest_of_values(values) == digest_of_values(others)
