"""Measure the CPU time of turning items' text into weighted words, against scikit-learn.

tagrec's time covers tokenizing, the vocabulary, the learned weights and the items' tag weights.
"""

import argparse

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.feature_extraction.text import TfidfVectorizer
from timing import measure_time, run_in_subprocess

from tagrec_cli import Data
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.support import threads
from tagrec_cli.support.text_tables import format_markdown_row, format_markdown_table

VOCABULARY_SIZE = 300_000
TOPIC_COUNT = 1000
INTERACTIONS_PER_USER = 5
MEAN_WORD_COUNTS = {"title": 8, "description": 50}


def generate_items(item_count: int) -> pd.DataFrame:
    """Generate text with Zipf-distributed words and some punctuation. It starts with a topic."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (VOCABULARY_SIZE, 7), np.uint8)
    words = letters.view("S7")[:, 0].astype(str).tolist()
    variants = pa.array([*words, *(f"{word.title()}," for word in words)], pa.large_string())
    items = pd.DataFrame({"item": np.arange(item_count)})
    for name, mean_count in MEAN_WORD_COUNTS.items():
        offsets = np.append(0, (1 + rng.poisson(mean_count - 1, item_count)).cumsum())
        indices = (VOCABULARY_SIZE ** rng.random(offsets[-1], np.float32)).astype(np.int32) - 1
        indices[offsets[:-1]] = TOPIC_COUNT + items["item"] % TOPIC_COUNT
        indices[rng.random(len(indices), np.float32) < 0.15] += VOCABULARY_SIZE
        lists = pa.LargeListArray.from_arrays(offsets, variants.take(indices))
        items[name] = pc.binary_join(lists, pa.scalar(" ", pa.large_string())).to_pandas()
    return items


def measure_tagrec(item_count: int) -> float:
    """Return the CPU seconds of building a catalog with text, in which each item has one user."""
    items = generate_items(item_count)
    by_topic = np.argsort(np.arange(item_count) % TOPIC_COUNT, kind="stable")
    orders = pd.DataFrame(
        {"user": np.arange(item_count) // INTERACTIONS_PER_USER, "item": by_topic}
    )

    def build_weights() -> None:
        data = Data(orders, items=items, text=list(MEAN_WORD_COUNTS))
        assert get_catalog(data.build_dataset("ranking")).item_tag_weights.nnz

    with threads.limit_cores(1):
        return measure_time(build_weights)[0]


def measure_scikit_learn(item_count: int) -> float:
    items = generate_items(item_count)
    documents = (items["title"] + " " + items["description"]).tolist()
    vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32)
    return measure_time(vectorizer.fit_transform, documents)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("item_counts", type=int, nargs="*", default=[100_000, 1_000_000])
    headings = ["Items", "tagrec, s", "Peak GB", "TfidfVectorizer, s", "Peak GB"]
    item_counts = parser.parse_args().item_counts
    print(format_markdown_table(headings, []))
    for item_count in item_counts:
        cells = [f"{item_count:,}"]
        for measure in (measure_tagrec, measure_scikit_learn):
            cells += [f"{number:.1f}" for number in run_in_subprocess(measure, item_count)]
        print(format_markdown_row(cells), flush=True)


if __name__ == "__main__":
    main()
