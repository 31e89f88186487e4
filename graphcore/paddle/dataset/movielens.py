"""MovieLens 1M. A sample is a user's four features, a film's three, and `[2 * stars - 5]`."""

import functools
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common

__all__ = [
    "age_table",
    "get_movie_title_dict",
    "max_job_id",
    "max_movie_id",
    "max_user_id",
    "movie_categories",
    "movie_info",
    "test",
    "train",
    "user_info",
]

URL, MD5 = "https://dataset.bj.bcebos.com/movielens%2Fml-1m.zip", "c4d9eecfca2ab87c1945afe126590906"

# The youngest age in each group.
age_table = [1, 18, 25, 35, 45, 50, 56]


class MovieInfo:
    def __init__(self, index: int | str, categories: list[str], title: str) -> None:
        self.index, self.categories, self.title = int(index), categories, title

    def value(self) -> list[Any]:
        """The film's id, the ids of its categories, and those of its title's words."""
        catalogue = _catalogue()
        title = [catalogue.title_words[word] for word in self.title.lower().split()]
        return [self.index, [catalogue.categories[name] for name in self.categories], title]

    def __repr__(self) -> str:
        return f"<MovieInfo id({self.index}), title({self.title}), categories({self.categories})>"


class UserInfo:
    def __init__(self, index: int | str, gender: str, age: int | str, job_id: int | str) -> None:
        self.index, self.is_male, self.job_id = int(index), gender == "M", int(job_id)
        self.age = age_table.index(int(age))

    def value(self) -> list[int]:
        """The user's id, 0 for a man or 1 for a woman, the age group, and the job's id."""
        return [self.index, int(not self.is_male), self.age, self.job_id]

    def __repr__(self) -> str:
        gender = "M" if self.is_male else "F"
        return f"<UserInfo id({self.index}), gender({gender}), age({age_table[self.age]}), job({self.job_id})>"


class _Catalogue(NamedTuple):
    movies: dict[int, MovieInfo]
    users: dict[int, UserInfo]
    title_words: dict[str, int]
    categories: dict[str, int]


def _rows(table: str) -> list[str]:
    with zipfile.ZipFile(fetch()) as archive:
        return archive.read(f"ml-1m/{table}.dat").decode("latin1").strip().split("\n")


def _numbered(names: Iterable[str]) -> dict[str, int]:
    """Sorted, so that a model saved by one process means the same in the next."""
    return {name: number for number, name in enumerate(sorted(set(names)))}


@functools.cache
def _catalogue() -> _Catalogue:
    movies = [
        MovieInfo(index, categories.split("|"), re.sub(r"\(\d+\)$", "", title_and_year))
        for index, title_and_year, categories in (row.strip().split("::") for row in _rows("movies"))
    ]
    users = [UserInfo(*row.split("::")[:4]) for row in _rows("users")]
    return _Catalogue(
        {movie.index: movie for movie in movies},
        {user.index: user for user in users},
        _numbered(word for movie in movies for word in movie.title.lower().split()),
        _numbered(name for movie in movies for name in movie.categories),
    )


def _ratings(rand_seed: int, test_ratio: float, is_test: bool) -> Iterator[list[Any]]:
    users = {index: user.value() for index, user in user_info().items()}
    movies = {index: movie.value() for index, movie in movie_info().items()}
    rows = _rows("ratings")
    held_out = np.random.RandomState(rand_seed).random_sample(len(rows)) < test_ratio
    for number in np.flatnonzero(held_out == is_test).tolist():
        user, movie, stars, _ = rows[number].split("::")
        index, categories, title = movies[int(movie)]
        # The lists are copied, since programs pad them in place.
        yield [*users[int(user)], index, categories.copy(), title.copy(), [float(stars) * 2 - 5]]


def train(rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    """The ratings that `test`, given the same arguments, leaves."""
    return lambda: _ratings(rand_seed, test_ratio, is_test=False)


def test(rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    """About `test_ratio` of the ratings, drawn with this seed."""
    return lambda: _ratings(rand_seed, test_ratio, is_test=True)


def movie_info() -> dict[int, MovieInfo]:
    return _catalogue().movies


def user_info() -> dict[int, UserInfo]:
    return _catalogue().users


def get_movie_title_dict() -> dict[str, int]:
    return _catalogue().title_words


def movie_categories() -> dict[str, int]:
    return _catalogue().categories


def max_movie_id() -> int:
    return max(movie_info())


def max_user_id() -> int:
    return max(user_info())


def max_job_id() -> int:
    return max(user.job_id for user in user_info().values())


def fetch() -> str:
    return common.download(URL, "movielens", MD5)
