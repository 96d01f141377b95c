"""HetRec 2011 Last.fm: play counts of artists, and users' tags on artists."""

from dataclasses import replace

import pandas as pd

from tagrec_cli.datasets.source import BuiltinDataset, DownloadSpec, FilePaths
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.file_spec import InteractionsFile, ItemsFile, TagsFile
from tagrec_cli.io.raw import RawData
from tagrec_cli.io.tables import read_interactions, read_items, read_tags

DOWNLOAD_SPEC = DownloadSpec(
    url="https://files.grouplens.org/datasets/hetrec2011",
    archive=(
        "hetrec2011-lastfm-2k.zip",
        "6738f48195667ff03caaab4d32ca9a3133d8cc026b7c3cdaf6ce1010e913c59c",
    ),
    files={
        "user_artists.dat": "001400dc3c7d2667fca6e4ea6dc6acc31a9dd28ad5cd0f74cea988c019934d3b",
        "user_taggedartists.dat": (
            "d31fe938fcfeed6f0059f37a36b156f63674d073fc2553e5cc9dc1595e365bc7"
        ),
        "artists.dat": "c173881362c6b28551368fecb3c0be5a6a30a6cd859e1f5775413dfe46d48648",
        "tags.dat": "e95175f259be4c0c47644ae23d66131cd6d5767142a1405000e79f5584691d70",
    },
)


def read_lastfm(files: FilePaths, spec: DataSpec) -> RawData:
    """Read the play counts, the dated tag assignments and the artist names."""
    plays_file = InteractionsFile(
        path=files["user_artists.dat"], user="userID", item="artistID", value="weight"
    )
    plays = read_interactions(plays_file)
    tags_path = files["user_taggedartists.dat"]
    tags = read_tags(TagsFile(path=tags_path, user="userID", item="artistID", tag="tagID"))
    dates = pd.read_csv(tags_path, sep="\t", usecols=["year", "month", "day"])
    tags["time"] = (pd.to_datetime(dates) - pd.Timestamp(0)).dt.total_seconds()

    # The names contain literal quotes, and the two files differ in encoding.
    artists_file = ItemsFile(
        path=files["artists.dat"], item="id", name="name", quotes=False, encoding="utf-8"
    )
    vocabulary_file = ItemsFile(
        path=files["tags.dat"], item="tagID", name="tagValue", quotes=False, encoding="latin-1"
    )
    artists = read_items(artists_file)
    vocabulary = read_items(vocabulary_file)
    tag_names = dict(zip(vocabulary["item"].tolist(), vocabulary["name"].tolist(), strict=True))
    tags["tag"] = tags["tag"].map(tag_names).astype("category")
    return replace(plays, tags=(tags,), items=artists)


DATASET = BuiltinDataset(
    summary="92,834 play counts of 17,632 artists by 1,892 Last.fm users, with their tags",
    tasks=("ranking",),
    terms="Non-commercial use only.",
    citation="Last.fm, http://www.lastfm.com; Cantador, Brusilovsky and Kuflik, HetRec workshop "
    "at RecSys 2011.",
    get_download_spec=lambda spec: DOWNLOAD_SPEC,
    read=read_lastfm,
)
