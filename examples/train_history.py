"""Predicts the movie that a user rates next from those before it, and recommends five.

DuckDB makes each rating's history, and streams it in. The latest tenth of the ratings validates.
SOURCE is a MovieLens folder with ratings.csv and movies.csv. It needs `pip install duckdb`.

    python examples/train_history.py ml-latest-small build/history
"""

import argparse
from pathlib import Path

import duckdb
import torch
from torch import nn

import feedmill as fm

LENGTH = 20
WIDTH = 32
PAD = {"history": 0}

# `above` alone would leak: it holds ratings of the same second, which may in truth be later ones.
# So all of a second's rows take the list of its first, which has only earlier seconds in it.
HISTORIES = f"""
    WITH by_rows AS (
        SELECT *, list(movieId) OVER (
            PARTITION BY userId ORDER BY timestamp, movieId
            ROWS BETWEEN {LENGTH} PRECEDING AND 1 PRECEDING
        ) AS above
        FROM ratings
    )
    SELECT userId, timestamp, movieId, coalesce(
        first_value(above) OVER (PARTITION BY userId, timestamp ORDER BY movieId), []
    ) AS history
    FROM by_rows
"""


def connect(source: Path) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.read_csv(str(source / "ratings.csv")).create_view("ratings")
    return database


def histories(database: duckdb.DuckDBPyConnection, when: str = "true") -> fm.Dataset:
    """A stream, of the ratings that `when` chooses. Their histories draw on all the ratings."""
    # With no order, DuckDB's threads would give another each time, and so another shuffle.
    return fm.read(database.sql(HISTORIES).filter(when).order("timestamp, userId, movieId"))


def prepare(source: Path, dest: Path) -> None:
    database = connect(source)
    [(cutoff,)] = database.sql("SELECT quantile_disc(timestamp, 0.9) FROM ratings").fetchall()
    movies = fm.read(source / "movies.csv", columns=["movieId", "genres"]).split_text("genres", "|")
    (
        histories(database, f"timestamp < {cutoff}")
        .select("movieId", "history")
        .lookup(movies, "movieId")
        .rename({"movieId": "item"})
        .vocab("item", "history", shared=True)
        .vocab("genres")
        .shuffle()
        .write(dest / "train", overwrite=True)
    )
    later = histories(database, f"timestamp >= {cutoff}")
    fm.Preprocessor.load(dest / "train").apply(later).write(dest / "val", overwrite=True)


class Model(nn.Module):
    """Scores every movie by how near it is to the mean of the history's movies."""

    def __init__(self, preprocessor: fm.Preprocessor) -> None:
        super().__init__()
        sizes = preprocessor.vocab_sizes
        # The shared vocabulary lets one table serve both `item` and `history`.
        self.movies = nn.Parameter(0.05 * torch.randn(sizes["item"], WIDTH))
        self.genres = nn.EmbeddingBag(sizes["genres"], WIDTH)
        self.genres.weight.data *= 0.05
        self.bias = nn.Parameter(torch.zeros(sizes["item"]))
        # Each id's genres. Id 0 is any movie that training never saw, and has none.
        known = preprocessor.decode("item", range(1, sizes["item"]))
        catalogue = preprocessor.batch({"movieId": known, "history": [[]] * len(known)})
        genres = catalogue["genres"]
        self.register_buffer("genre_ids", torch.tensor(genres.values.to_pylist()))
        self.register_buffer("genre_starts", torch.tensor([0, *genres.offsets.to_pylist()[:-1]]))

    def forward(self, history: torch.Tensor) -> torch.Tensor:
        vectors = self.movies + self.genres(self.genre_ids, self.genre_starts)
        history = nn.functional.pad(history, (1, 0))  # embedding_bag refuses a width of 0.
        taste = nn.functional.embedding_bag(history, vectors, padding_idx=0)
        return torch.addmm(self.bias, taste, vectors.T)


def best(scores: torch.Tensor, history: torch.Tensor, count: int) -> torch.Tensor:
    """The ids that score highest, without 0 and the history's own."""
    return scores.scatter(1, history, -torch.inf)[:, 1:].topk(count).indices + 1


@torch.no_grad()
def hit_rate(score, dest: Path) -> float:
    """The share of the validation ratings whose movie is among the 100 that score highest."""
    loader = fm.Loader(dest / "val", 1024, columns=["item", "history"], pad=PAD)
    hits = [best(score(b["history"]), b["history"], 100) == b["item"][:, None] for b in loader]
    return torch.cat(hits).any(1).float().mean().item()


def main(source: Path, dest: Path, epochs: int, liked: list[int]) -> None:
    prepare(source, dest)
    preprocessor = fm.Preprocessor.load(dest / "train")
    torch.manual_seed(0)
    model = Model(preprocessor)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    # A vocabulary gives the commonest values the lowest ids.
    commonest = -torch.arange(float(len(model.bias)))
    rate = hit_rate(lambda history: commonest.expand(len(history), -1), dest)
    print(f"the commonest movies: hit rate {rate:.3f}")
    loader = fm.Loader(dest / "train", 512, columns=["item", "history"], pad=PAD, shuffle=True)
    for epoch in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["history"]), batch["item"]).backward()
            optimizer.step()
        print(f"epoch {epoch}: hit rate {hit_rate(model, dest):.3f}")

    request = fm.Preprocessor.load(dest / "train", drop=["item", "genres"]).row({"history": liked})
    history = torch.tensor([request["history"]])
    chosen = preprocessor.decode("item", best(model(history), history, 5)[0])
    movies = fm.read(source / "movies.csv").to_arrow().to_pydict()
    titles = dict(zip(movies["movieId"], movies["title"], strict=True))
    print("after", "; ".join(titles.get(movie, f"movie {movie}") for movie in liked))
    print(*(f"  {titles[movie]}" for movie in chosen), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("dest", type=Path, nargs="?", default=Path("build/history"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--liked", type=int, nargs="+", default=[1, 364, 588], help="movie ids")
    main(**vars(parser.parse_args()))
