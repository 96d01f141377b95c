"""The MovieLens releases: 100K, 1M, latest-small and 32M."""

import csv
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from pathlib import Path

import pandas as pd

from tagrec_cli.datasets.source import BuiltinDataset, DownloadSpec, FilePaths
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.file_spec import InteractionsFile, ItemsFile, TagsFile
from tagrec_cli.io.raw import RawData, concatenate_tables
from tagrec_cli.io.tables import read_interactions, read_items, read_tags

URL = "https://files.grouplens.org/datasets/movielens"
TERMS = (
    "For research. Commercial use needs GroupLens's permission; publications must acknowledge the "
    "data."
)
CITATION = "Harper and Konstan, The MovieLens Datasets: History and Context, ACM TiiS 5(4), 2015."
CONTEXT = ("time_of_day", "weekday", "month")
DEMOGRAPHICS = ("age", "gender")  # only 100K and 1M have them
AGE_BANDS = {
    "1": "under 18",
    "18": "18-24",
    "25": "25-34",
    "35": "35-44",
    "45": "45-49",
    "50": "50-55",
    "56": "56+",
}
USER_ATTRIBUTES = (*DEMOGRAPHICS, "occupation", "region")  # region: the zip code's first digit
MOVIE_ATTRIBUTES = ("year", "genre")
FIRST_GENRE_COLUMN = 5  # u.item has one binary column per genre, from this index on
GENRES_100K = (
    "unknown",
    "Action",
    "Adventure",
    "Animation",
    "Children's",
    "Comedy",
    "Crime",
    "Documentary",
    "Drama",
    "Fantasy",
    "Film-Noir",
    "Horror",
    "Musical",
    "Mystery",
    "Romance",
    "Sci-Fi",
    "Thriller",
    "War",
    "Western",
)
SIGNATURES = {
    "ratings.dat": rb"\d+::\d+::[\d.]+::\d+",
    "movies.dat": rb"\d+::.+::",
    "users.dat": rb"\d+::[FM]::\d+::",
    "ratings.csv": rb"userId,movieId,rating,timestamp",
    "tags.csv": rb"userId,movieId,tag,timestamp",
    "movies.csv": rb"movieId,title",
}


def read_csv_release(files: FilePaths, spec: DataSpec) -> RawData:
    """Read the ratings, the tags and the titles of a release in CSV format."""
    ratings_file = InteractionsFile(
        path=files["ratings.csv"], user="userId", item="movieId", value="rating", time="timestamp"
    )
    tags_file = TagsFile(
        path=files["tags.csv"],
        user="userId",
        item="movieId",
        tag="tag",
        time="timestamp",
        tag_separator="",
    )
    movies_file = ItemsFile(path=files["movies.csv"], item="movieId", name="title")
    raw = read_interactions(ratings_file)
    return replace(raw, tags=(read_tags(tags_file),), items=read_items(movies_file))


def read_100k(files: FilePaths, spec: DataSpec) -> RawData:
    """Read MovieLens 100K, with its user and movie attributes."""
    columns = ["user", "age", "gender", "occupation", "zip"]
    users = pd.read_csv(files["u.user"], sep="|", names=columns, dtype=str)
    users["age"] = users["age"].astype(float)
    movies = _read_movies(files["u.item"], "|")
    genre_masks = movies.iloc[:, FIRST_GENRE_COLUMN:].to_numpy() == "1"
    movies["genre"] = [list(compress(GENRES_100K, mask)) for mask in genre_masks]
    return _read_ratings_with_attributes(files["u.data"], "\t", users, movies)


def read_1m(files: FilePaths, spec: DataSpec) -> RawData:
    """Read MovieLens 1M, with its user and movie attributes."""
    columns = ["user", "gender", "age", "occupation", "zip"]
    users = pd.read_csv(files["users.dat"], sep="::", names=columns, dtype=str, engine="python")
    users["age"] = users["age"].map(AGE_BANDS)
    movies = _read_movies(files["movies.dat"], "::")
    movies["genre"] = movies.iloc[:, -1].str.split("|")
    return _read_ratings_with_attributes(files["ratings.dat"], "::", users, movies)


def _read_movies(path: Path, separator: str) -> pd.DataFrame:
    """Read a movie file without a header. Quotes in its titles are literal."""
    movies = pd.read_csv(
        path,
        sep=separator,
        header=None,
        dtype=str,
        quoting=csv.QUOTE_NONE,
        encoding="latin-1",
        engine="python",
    )
    return movies.rename(columns={0: "item", 1: "name"})


def _read_ratings_with_attributes(
    path: Path, separator: str, users: pd.DataFrame, movies: pd.DataFrame
) -> RawData:
    """Read the ratings at `path`, and attach `users` and `movies` as attributes.

    The user's age and gender also become context features of each rating.
    """
    ratings_file = InteractionsFile(
        path=path, user=0, item=1, value=2, time=3, separator=separator, header=False
    )
    raw = read_interactions(ratings_file)
    users = concatenate_tables(users.assign(region=users["zip"].str[0]))
    rating_users = raw.interactions["user"].cat
    demographics = users.set_index("user")[list(DEMOGRAPHICS)]
    context = demographics.reindex(rating_users.categories).take(rating_users.codes)
    years = movies["name"].str.extract(r"\((\d{4})\)", expand=False).astype(float)
    movies = movies.assign(name=movies["name"].str.strip(), year=years)
    return replace(
        raw,
        context=context.reset_index(drop=True),
        items=concatenate_tables(movies[["item", "name"]]),
        user_attributes=users,
        item_attributes=concatenate_tables(movies[["item", *MOVIE_ATTRIBUTES]].explode("genre")),
    )


def _define_release(
    name: str,
    summary: str,
    read: Callable[[FilePaths, DataSpec], RawData],
    archive_checksum: str,
    files: dict[str, str | None],
) -> BuiltinDataset:
    """Describe the release whose archive is `name`.zip. `files` has the checksums of its files."""
    signatures = {
        file_name: SIGNATURES[file_name] for file_name in files if files[file_name] is None
    }
    download_spec = DownloadSpec(
        url=URL,
        archive=(f"{name}.zip", archive_checksum),
        archive_directory=f"{name}/",
        files=files,
        signatures=signatures,
    )
    has_attributes = read is not read_csv_release
    return BuiltinDataset(
        summary=summary,
        tasks=("ranking", "rating"),
        terms=TERMS,
        citation=CITATION,
        get_download_spec=lambda spec: download_spec,
        read=read,
        context=CONTEXT,
        optional_context=("hour", *DEMOGRAPHICS) if has_attributes else ("hour",),
        user_attributes=USER_ATTRIBUTES if has_attributes else (),
        item_attributes=MOVIE_ATTRIBUTES if has_attributes else (),
    )


ML_100K = _define_release(
    "ml-100k",
    "100,000 ratings of 1,682 movies by 943 users",
    read_100k,
    "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    {
        "u.data": "06416e597f82b7342361e41163890c81036900f418ad91315590814211dca490",
        "u.item": "553841ebc7de3a0fd0d6b62a204ea30c1e651aacfb2814c7a6584ac52f2c5701",
        "u.user": "f120e114da2e8cf314fd28f99417c94ae9ddf1cb6db8ce0e4b5995d40e90e62c",
    },
)
ML_1M = _define_release(
    "ml-1m",
    "1,000,209 ratings of movies",
    read_1m,
    "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    dict.fromkeys(["ratings.dat", "movies.dat", "users.dat"]),
)
ML_LATEST_SMALL = _define_release(
    "ml-latest-small",
    "100,836 ratings of 9,724 movies by 610 users, with tags (the 2018 release)",
    read_csv_release,
    "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    {
        "ratings.csv": "aa289ca83157595d0df6aea1be6a4ded676ddc4385472e8313a8ed9805352646",
        "tags.csv": "92a9f8bb7916dceef6151209845788c3643f794dfa79d1feaec7121b5960399d",
        "movies.csv": "5a5f32dd9bb3797b8e728a1b98958789d2b13f294a69fdfbc5727f8a9611aa07",
    },
)
ML_32M = _define_release(
    "ml-32m",
    "32 million ratings of movies, with tags",
    read_csv_release,
    "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee",
    dict.fromkeys(["ratings.csv", "tags.csv", "movies.csv"]),
)
