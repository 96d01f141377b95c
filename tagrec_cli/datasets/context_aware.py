"""Context-aware rating datasets: DePaulMovie, STS, LDOS-CoMoDa and TripAdvisor."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from tagrec_cli.datasets.source import BuiltinDataset, DownloadSpec, FilePaths
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.file_spec import Column, InteractionsFile, ItemsFile, UsersFile
from tagrec_cli.io.raw import RawData, concatenate_tables
from tagrec_cli.io.tables import read_attributes, read_interactions

CARSKIT_URL = (
    "https://raw.githubusercontent.com/irecsys/CARSKit/0a1789fb0804b067cabd223c4b8fd8b4d2f6e881"
)
CARSKIT_TERMS = "Published for research with CARSKit, with no license of its own; cite its authors."

# For each context column, the space-separated labels of its codes 1, 2, ...
STS_CODES = {
    "distance": "far near",
    "timeAvailable": "half_day one_day several_days",
    "temperature": "burning hot warm cool cold freezing",
    "crowdedness": "crowded not_crowded empty",
    "knowledgeOfSurroundings": "new returning citizen",
    "season": "spring summer autumn winter",
    "budget": "budget_traveler price_for_quality high_spender",
    "daytime": "morning noon afternoon evening night",
    "weather": "clear sunny cloudy rainy thunderstorm snowing",
    "companion": "alone friends family partner children",
    "mood": "happy sad active lazy",
    "weekday": "weekday weekend",
    "travelGoal": "friends business religion health social_event education landscape fun sport",
    "transport": "no_transport bicycle car public_transport",
}
COMODA_CODES = {
    "time": "morning afternoon evening night",
    "daytype": "working_day weekend holiday",
    "season": "spring summer autumn winter",
    "location": "home public_place friends_house",
    "weather": "sunny rainy stormy snowy cloudy",
    "social": "alone partner friends colleagues parents public family",
    "endEmo": "sad happy scared surprised angry disgusted neutral",
    "dominantEmo": "sad happy scared surprised angry disgusted neutral",
    "mood": "positive neutral negative",
    "physical": "healthy ill",
    "decision": "own_choice given",
    "interaction": "first repeated",
}
DEPAUL_CONTEXT = ("Time", "Location", "Companion")
COMODA_USER_CATEGORICAL = ("sex", "city", "country")
COMODA_MOVIE_CATEGORICAL = ("director", "movieCountry", "movieLanguage")
COMODA_MOVIE_NUMERIC = ("movieYear", "budget")
COMODA_MOVIE_MULTIVALUED = ("genre", "actor")  # each has three columns, such as genre1 to genre3
# Users convert this file themselves, so the delimiter, the column order and the encoding vary.
COMODA_SIGNATURE = b"|".join(
    [
        # The header, unless it is inside HTML or JSON
        rb"(?i:(?=[^<{]*userID)(?=[^<{]*itemID)(?=[^<{]*rating))",
        rb"\xff\xfe[^<{]",  # UTF-16, as Excel saves text
        rb"\xd0\xcf\x11\xe0",  # .xls
        rb"PK\x03\x04",  # .xlsx
    ]
)
TRIPADVISOR_USER_ATTRIBUTES = ("UserState", "UserTimeZone")
TRIPADVISOR_ITEM_ATTRIBUTES = ("ItemCity", "ItemState", "ItemTimeZone")


def read_depaul(files: FilePaths, spec: DataSpec) -> RawData:
    """Read the DePaulMovie ratings and their context."""
    ratings_file = InteractionsFile(
        path=files["ratings.txt"],
        user="userid",
        item="itemid",
        value="rating",
        context=list(DEPAUL_CONTEXT),
    )
    return read_interactions(ratings_file)


def read_tripadvisor(files: FilePaths, spec: DataSpec) -> RawData:
    """Read the TripAdvisor ratings, and the user and hotel attributes from the same file."""
    (path,) = files.values()
    ratings_file = InteractionsFile(
        path=path, user="UserID", item="ItemID", value="Rating", context=["TripType"]
    )
    users_file = UsersFile(path=path, user="UserID", attributes=[*TRIPADVISOR_USER_ATTRIBUTES])
    hotels_file = ItemsFile(path=path, item="ItemID", attributes=[*TRIPADVISOR_ITEM_ATTRIBUTES])
    return replace(
        read_interactions(ratings_file),
        user_attributes=read_attributes(users_file),
        item_attributes=read_attributes(hotels_file),
    )


def read_comoda(files: FilePaths, spec: DataSpec) -> RawData:
    """Read the LDOS-CoMoDa ratings and, if `spec` requests any, the user and movie attributes."""
    raw = _read_coded_ratings(files, COMODA_CODES)
    if not spec.attributes:  # a user's own copy may lack the attribute columns
        return raw
    (path,) = files.values()
    users_file = UsersFile(
        path=path,
        user="userID",
        attributes=["age", *COMODA_USER_CATEGORICAL],
        categorical=[*COMODA_USER_CATEGORICAL],
        missing=[-1],
    )
    attribute_by_column = {
        f"{name}{number}": name for name in COMODA_MOVIE_MULTIVALUED for number in (1, 2, 3)
    }
    categorical_columns: list[Column] = [*COMODA_MOVIE_CATEGORICAL, *attribute_by_column]
    movies_file = ItemsFile(
        path=path,
        item="itemID",
        attributes=[*categorical_columns, *COMODA_MOVIE_NUMERIC],
        categorical=categorical_columns,
        missing=[-1],
    )
    movies = read_attributes(movies_file)
    multivalued_tables = [
        movies[["item", column]].rename(columns=attribute_by_column)
        for column in attribute_by_column
    ]
    return replace(
        raw,
        user_attributes=read_attributes(users_file),
        item_attributes=concatenate_tables(movies, *multivalued_tables),
    )


def _read_coded_ratings(files: FilePaths, labels_by_column: Mapping[str, str]) -> RawData:
    """Read ratings whose context columns have integer codes, and replace the codes with labels.

    A code that has no label in `labels_by_column` is kept.
    """
    (path,) = files.values()
    ratings_file = InteractionsFile(
        path=path,
        user="userID",
        item="itemID",
        value="rating",
        context=[*labels_by_column],
        categorical=[*labels_by_column],
        missing=[-1],
    )
    raw = read_interactions(ratings_file)
    for column, labels in labels_by_column.items():
        raw.context[column] = _replace_codes(raw.context[column], labels.split())
    return raw


def _replace_codes(codes: pd.Series, labels: list[str]) -> pd.Series:
    label_by_code = {str(code): label for code, label in enumerate(labels, 1)}
    return codes.map(lambda code: label_by_code.get(code, code)).astype("category")


def build_carskit_download_spec(
    archive_stem: str, checksum: str, files: dict[str, str | None], subdirectory: str = ""
) -> DownloadSpec:
    """Describe a zip in the CARSKit repository that has `files` in `archive_stem/subdirectory`."""
    return DownloadSpec(
        url=f"{CARSKIT_URL}/context-aware_data_sets",
        archive=(f"{archive_stem}.zip", checksum),
        archive_directory=f"{archive_stem}/{subdirectory}",
        files=files,
    )


DEPAUL = BuiltinDataset(
    summary="5,043 ratings of 79 movies by 97 students, with time, location and companion",
    tasks=("rating",),
    terms=CARSKIT_TERMS,
    citation="Zheng, Mobasher and Burke, CARSKit: A Java-Based Context-aware Recommendation "
    "Engine, ICDM Workshops 2015.",
    get_download_spec=lambda spec: build_carskit_download_spec(
        "Movie_DePaulMovie",
        "6a7e7076b5de98fb7fd734fe817c97126262bf1a35267f5aca601b83a9abfbe3",
        {"ratings.txt": "81c5f24813e822e542fe37c7b22ac12240c1758b82f70a431c2841c873ff2305"},
    ),
    read=read_depaul,
    context=DEPAUL_CONTEXT,
)
STS = BuiltinDataset(
    summary="2,534 ratings of 249 points of interest in South Tyrol by 325 users, with 14 sparse "
    "context features",
    tasks=("rating",),
    terms=CARSKIT_TERMS,
    citation="Braunhofer, Elahi, Ricci and Schievenin, Context-Aware Points of Interest "
    "Suggestion with Dynamic Weather Data Management, Information and Communication Technologies "
    "in Tourism 2014.",
    get_download_spec=lambda spec: build_carskit_download_spec(
        "Travel_STS",
        "b74a9ebee758cddd307e7ce46a31f7ffad484ef57468b6ea3caa51a0d25c05e5",
        {"Data_STS.csv": "4bd2e887214344d961ccbbe441eab71fecafbd00e0c83fc750d77a10bbd6c169"},
    ),
    read=lambda files, spec: _read_coded_ratings(files, STS_CODES),
    context=tuple(STS_CODES),
)
COMODA = BuiltinDataset(
    summary="2,296 ratings of 1,232 movies by 121 users, with 12 context features; you supply the "
    "file",
    tasks=("rating",),
    terms="Provided by its authors for research; not to be redistributed.",
    citation="Košir, Odić, Kunaver, Tkalčič and Tasič, Database for contextual "
    "personalization, Elektrotehniški vestnik 78(5), 2011.",
    get_download_spec=lambda spec: DownloadSpec(
        url=None,
        files={"LDOS-CoMoDa.csv": None},
        alternative_files={"LDOS-CoMoDa.xls": None},
        signatures=dict.fromkeys(["LDOS-CoMoDa.csv", "LDOS-CoMoDa.xls"], COMODA_SIGNATURE),
        instructions="It cannot be downloaded: ask its authors, at the Faculty of Electrical "
        "Engineering of the University of Ljubljana, for LDOS-CoMoDa, and put the file there.",
    ),
    read=read_comoda,
    context=tuple(COMODA_CODES),
    user_attributes=("age", *COMODA_USER_CATEGORICAL),
    item_attributes=(*COMODA_MOVIE_CATEGORICAL, *COMODA_MOVIE_NUMERIC, *COMODA_MOVIE_MULTIVALUED),
)
TRIPADVISOR = BuiltinDataset(
    summary="14,175 ratings of 2,269 hotels by 2,371 travelers, with the type of trip",
    tasks=("rating",),
    terms=CARSKIT_TERMS,
    citation="Zheng, Mobasher and Burke, Contexts Recommendation Using Multi-label "
    "Classification, WI 2014.",
    get_download_spec=lambda spec: build_carskit_download_spec(
        "Travel_TripAdvisor_v2",
        "8d607393b72e30fd1074be03dd8b817c80c8c79df14a597fe5cadf48cfa040e6",
        {
            "Data_TripAdvisor_v2.csv": (
                "4502669dfeea387f1c9eba4048c0780d01f05adce5b71b59e71efdce50631566"
            )
        },
    ),
    read=read_tripadvisor,
    context=("TripType",),
    user_attributes=TRIPADVISOR_USER_ATTRIBUTES,
    item_attributes=TRIPADVISOR_ITEM_ATTRIBUTES,
)
