"""The intermediate results that the fits of item-to-item models on one dataset share."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest

from tagrec_cli import Data
from tagrec_cli.models import MODELS
from tagrec_cli.models.ranking import graph_filter


def create_dataset():
    pairs = np.random.default_rng(0).integers(30, size=(300, 2))
    return Data(pd.DataFrame(pairs, columns=["user", "item"])).build_dataset("ranking")


@pytest.fixture
def search_results(monkeypatch):
    """Weak references to the result of each neighbor search of `graph_filter`."""
    references = []
    find_top_products = graph_filter.find_top_products

    def record_result(*arguments):
        similarities = find_top_products(*arguments)
        references.append(weakref.ref(similarities.data))
        return similarities

    monkeypatch.setattr(graph_filter, "find_top_products", record_result)
    return references


def test_fits_share_a_search_and_keep_only_the_latest_two(search_results):
    data = create_dataset()
    for damping, saturation in [(0.1, 1), (0.1, 2), (0.2, 1), (0.3, 1)]:
        MODELS["graph_filter"](damping=damping, saturation=saturation).fit(data)
    gc.collect()
    assert [reference() is not None for reference in search_results] == [False, True, True]


def test_a_fitted_model_does_not_keep_the_shared_parts_alive(search_results):
    model = MODELS["graph_filter"]().fit(create_dataset())
    gc.collect()
    assert model.weights.nnz
    assert [reference() for reference in search_results] == [None]
