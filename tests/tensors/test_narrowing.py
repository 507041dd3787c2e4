from dataclasses import make_dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm

pytestmark = pytest.mark.filterwarnings("error:JAX is loaded")

load = partial(fm.Loader, batch_size=4, framework="numpy")
HASHED = fm.read(pa.table({"small": range(12), "user": list("abcdefghijkl")})).hash("user")


@pytest.fixture(autouse=True)
def jax():
    import jax

    return jax


def test_hashes_that_jax_would_cut_are_warned_of_once():
    loader = load(HASHED, label="small")
    with pytest.warns(fm.FeedmillWarning, match=r"batch\[0\]\['user'\], .* int32") as notices:
        list(loader)
    assert len(notices) == 1
    list(loader)


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("is_list", [False, True])
@pytest.mark.parametrize(
    ("kind", "fits", "misfit"),
    [
        ("int64", 2**31 - 1, 2**31),
        ("int64", -(2**31), -(2**31) - 1),
        ("uint64", 2**32 - 1, 2**32),
        ("float64", np.inf, 1e39),
    ],
)
def test_it_warns_of_just_the_values_that_jax_changes(jax, kind, fits, misfit, is_list):
    def column(last):
        values = np.array([0] * 99 + [last], kind)
        assert (jax.device_put(values).tolist()[-1] == last) == (last == fits)
        return pa.table({"x": pa.ListArray.from_arrays(range(101), values) if is_list else values})

    list(load(column(fits)))
    with pytest.warns(fm.FeedmillWarning, match=str(misfit).replace("+", r"\+")):
        list(load(column(misfit)))


def test_a_transform_may_mend_the_values_but_not_hand_them_to_jax(jax):
    list(load(HASHED, transform=lambda batch: (batch["user"] % 1000, batch["small"])))
    with pytest.warns(fm.FeedmillWarning, match="'user'"):
        list(load(HASHED, transform=jax.device_put))


def test_whatever_a_transform_returns_is_looked_into():
    kind = make_dataclass("Batch", ["ids"])
    with pytest.warns(fm.FeedmillWarning, match=r"batch\[0\]\['ids'\]"):
        list(load(HASHED, transform=lambda batch: {"a": None, 0: kind(batch["user"])}))


def test_64_bit_types_and_torch_need_no_warning(jax):
    assert len(list(load(HASHED, framework="torch"))) == 3
    with jax.enable_x64():
        [hashes] = (jax.device_put(batch["user"]) for batch in load(HASHED, batch_size=12))
    assert hashes.tolist() == HASHED.to_arrow()["user"].to_pylist()


@pytest.mark.parametrize(("pad", "is_once"), [(fm.Pad(0, length=30), True), (0, False)])
def test_with_a_length_and_drop_last_jit_compiles_once(jax, pad, is_once):
    @jax.jit
    def total(batch):
        traces.append(batch)
        return batch["x"].sum()

    table, traces = pa.table({"x": [[1] * row for row in range(30)]}), []
    loader = load(table, pad={"x": pad}, drop_last=True)
    assert [sum(map(total, loader)) for _ in range(2)] == [sum(range(28))] * 2
    assert (len(traces) == 1) == is_once
