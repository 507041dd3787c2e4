"""Tars that other tools make and read."""

import io
import json
import random
import tarfile
import warnings


def member(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def packed(members, format=tarfile.GNU_FORMAT, **options):
    """A tar's bytes, from pairs of a name or a TarInfo, and content."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format, **options) as tar:
        for name, content in members:
            tar.addfile(
                member(name, content)[0] if isinstance(name, str) else name, io.BytesIO(content)
            )
    return out.getvalue()


def saved(path, members, **options):
    path.write_bytes(packed(members, **options))
    return path


def numbered(numbers, size=100):
    """An image of uneven size and a class for each."""
    for number in numbers:
        rng = random.Random(number)
        yield f"{number:05}.jpg", rng.randbytes(rng.randrange(2 * size))
        yield f"{number:05}.cls", b"%d" % number


def by_library(*paths):
    """Its samples, with txt, cls and json as it decodes them."""
    import webdataset
    from webdataset.autodecode import basichandlers

    def value(name, content):
        is_typed = name.rpartition(".")[2] in ("txt", "cls", "json")
        return basichandlers(name, content) if is_typed else content

    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        found = webdataset.WebDataset([*map(str, paths)], shardshuffle=False, empty_check=False)
        own = ("__url__", "__local_path__")
        return [{n: value(n, each[n]) for n in each if n not in own} for each in found]


def samples_of(dataset):
    """As `by_library` gives them."""
    return [
        {
            name: json.loads(value) if name.endswith("json") else value
            for name, value in row.items()
            if value is not None
        }
        for row in dataset.to_arrow().to_pylist()
    ]
