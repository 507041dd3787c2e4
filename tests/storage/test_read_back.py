import numpy as np
import pytest

from feedmill.storage.read_back import read_back


@pytest.mark.parametrize("count", [1, 150])
def test_ranges_are_the_files_bytes_and_short_only_at_the_end(tmp_path, count):
    random = np.random.default_rng(count)
    # The larger is read with direct I/O, where the disk has that.
    files = {str(tmp_path / f"{size}"): random.bytes(size) for size in (10_000, (4 << 20) + 77)}
    ranges = []
    for path, content in files.items():
        with open(path, "wb") as file:
            file.write(content)
        starts, lengths = (
            random.integers(len(content), size=count),
            random.integers(9_000, size=count),
        )
        ranges += [(path, int(at), int(size)) for at, size in zip(starts, lengths, strict=True)]
        ranges += [(path, len(content) - 5, 100), (path, len(content) + 5_000, 1), (path, 7, 0)]
    expected = [files[path][at : at + size] for path, at, size in ranges]
    assert [each.to_pybytes() for each in read_back(ranges)] == expected


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_back([(str(tmp_path / "absent"), 0, 1)])
