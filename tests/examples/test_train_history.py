"""The MovieLens job, whose histories DuckDB makes."""

import csv
import random
from bisect import bisect_left
from collections import defaultdict

import pytest
import torch

import feedmill as fm
from examples import train_history
from examples.train_history import LENGTH

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*are unknown to the vocabulary:feedmill.FeedmillWarning"),
]

GENRES = ["Action|Crime", "Comedy", "Drama|Romance|War", "Horror", "Musical"]


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    """Movie m is of the kind m % 5, and a user keeps to one kind. Many seconds hold several."""
    folder, draw, ratings = tmp_path_factory.mktemp("made_up"), random.Random(0), []
    for user in range(150):
        time = draw.randrange(1000)
        # User 0 has more in one second than a history holds.
        for place, movie in enumerate(draw.sample(range(user % 5, 400, 5), 1 + (user - 1) % 60)):
            time += draw.choice([0, 0, 1, 9]) if user or place > 2 * LENGTH else 0
            ratings.append(f"{user},{movie},4.0,{time}\n")
    draw.shuffle(ratings)
    (folder / "ratings.csv").write_text("".join(["userId,movieId,rating,timestamp\n", *ratings]))
    movies = [f"{movie},Movie {movie},{GENRES[movie % 5]}\n" for movie in range(400)]
    (folder / "movies.csv").write_text("".join(["movieId,title,genres\n", *movies]))
    return folder


@pytest.fixture(params=["made up", "real"])
def source(request):
    if request.param == "real":
        return request.getfixturevalue("shared_data") / "movielens/ml-latest-small"
    return request.getfixturevalue("made_up")


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def expected_rows(source):
    """In the order of time, each with the user's last movies of strictly earlier seconds."""
    keys, by_user, rows = ["timestamp", "userId", "movieId"], defaultdict(list), []
    ratings = [[int(row[key]) for key in keys] for row in rows_of(source / "ratings.csv")]
    for time, user, movie in sorted(ratings):
        end = bisect_left(by_user[user], (time,))
        history = [earlier for _, earlier in by_user[user][max(end - LENGTH, 0) : end]]
        rows.append({"userId": user, "timestamp": time, "movieId": movie, "history": history})
        by_user[user].append((time, movie))
    return rows


def streamed(source):
    return train_history.histories(train_history.connect(source)).to_arrow().to_pylist()


def leaks(rows):
    """How many histories hold a movie that their user rated in the same second or later."""
    times = {(row["userId"], row["movieId"]): row["timestamp"] for row in rows}
    return sum(
        any(times[row["userId"], movie] >= row["timestamp"] for movie in row["history"])
        for row in rows
    )


def test_a_history_is_the_last_movies_of_strictly_earlier_times(source):
    rows = streamed(source)
    assert leaks(rows) == 0
    assert rows == expected_rows(source)


def test_a_window_by_rows_would_leak(source, monkeypatch):
    by_second = "first_value(above) OVER (PARTITION BY userId, timestamp ORDER BY movieId)"
    by_rows = train_history.HISTORIES.replace(by_second, "above")
    monkeypatch.setattr(train_history, "HISTORIES", by_rows)
    rows = streamed(source)
    assert leaks(rows) > len(rows) / 10


def test_the_parts_decode_to_the_ratings_before_and_after_one_time(source, tmp_path):
    train_history.prepare(source, tmp_path)
    preprocessor = fm.Preprocessor.load(tmp_path / "train")

    def decoded(part):
        table = fm.read(tmp_path / part).to_arrow()
        # One vocabulary reads both columns.
        items, histories = (preprocessor.decode("item", table[n]) for n in ("item", "history"))
        genres = preprocessor.decode("genres", table["genres"])
        return list(zip(items, histories, genres, strict=True))

    rows, train, val = expected_rows(source), decoded("train"), decoded("val")
    earlier, later = rows[: len(train)], rows[len(train) :]
    assert earlier[-1]["timestamp"] < later[0]["timestamp"]
    assert len(later) == pytest.approx(len(rows) / 10, rel=0.05)
    genres = {int(m["movieId"]): m["genres"].split("|") for m in rows_of(source / "movies.csv")}
    assert sorted(train) == sorted(
        (row["movieId"], row["history"], genres[row["movieId"]]) for row in earlier
    )
    known = {row["movieId"]: row["movieId"] for row in earlier}.get
    assert val == [
        (known(row["movieId"]), list(map(known, row["history"])), genres[row["movieId"]])
        for row in later
    ]


def test_it_recommends_the_users_kind_and_does_so_again(made_up, tmp_path, capsys):
    printed = []
    for dest in ("first", "again"):
        train_history.main(made_up, tmp_path / dest, epochs=5, liked=[2, 7, 12, 9999])
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    first, again = (fm.read(tmp_path / dest / "train").to_arrow() for dest in ("first", "again"))
    assert first == again

    ends = [line.split()[-1] for line in printed[0].splitlines()]
    assert float(ends[0]) < 0.4
    assert float(ends[5]) > 0.9
    chosen = set(map(int, ends[-5:]))
    assert {movie % 5 for movie in chosen} == {2}
    assert not chosen & {2, 7, 12}


def test_a_new_user_gets_a_score_for_every_movie(made_up, tmp_path):
    train_history.prepare(made_up, tmp_path)
    model = train_history.Model(fm.Preprocessor.load(tmp_path / "train"))
    assert model(torch.zeros(1, 0, dtype=torch.int64)).isfinite().all()
