"""Model files are validated against the state that their model declares."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from generated import generate_plays_and_tags, get_fast_params

import tagrec_cli
from tagrec_cli import Data, InputError
from tagrec_cli.models import MODELS
from tagrec_cli.models.state import get_declared_state
from tagrec_cli.support import archive

DATA = Data(*generate_plays_and_tags(users=20, items=16))


def rewrite_archive(path, modify):
    """Rewrite the file at `path` after `modify(nodes, arrays)` has changed those in place."""
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    modify(header["nodes"], arrays)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(path, **arrays)


def get_model_fields(nodes):
    """Return the [name, value] pairs of the outermost model among the archive's `nodes`."""
    model_nodes = [node for node in nodes if node["type"] == "tagrec.model"]
    return model_nodes[-1]["value"]


@pytest.mark.parametrize("key", MODELS)
def test_file_with_a_renamed_attribute_is_rejected(key):
    recommender = tagrec_cli.fit(key, DATA, **get_fast_params(key))
    assert get_declared_state(MODELS[key])
    for name in get_declared_state(MODELS[key]):

        def rename_attribute(nodes, arrays, name=name):
            field = next(field for field in get_model_fields(nodes) if field[0] == name)
            field[0] = f"{name}_renamed"

        recommender.save("model.npz")
        rewrite_archive("model.npz", rename_attribute)
        with pytest.raises(InputError, match=f"damaged.*lacks '{name}'"):
            tagrec_cli.load("model.npz")


def test_array_of_the_wrong_shape_is_rejected_even_if_scoring_does_not_read_it():
    def drop_first_row(nodes, arrays):
        node_index = dict(get_model_fields(nodes))["mapping"]["node"]
        array_name = nodes[node_index]["value"]
        arrays[array_name] = arrays[array_name][1:]

    tagrec_cli.fit("bprt", DATA, epochs=2).save("model.npz")
    rewrite_archive("model.npz", drop_first_row)
    with pytest.raises(InputError, match=r"'mapping' .* is not tags by factors"):
        tagrec_cli.load("model.npz")


@pytest.mark.parametrize("is_storable", [False, True])
def test_plugin_dataclass_is_distinct_from_a_built_in_one_of_the_same_name(
    is_storable, monkeypatch
):
    @dataclass
    class Tree:
        leaves: np.ndarray

    class Forest(tagrec_cli.RankingModel):
        key = "forest"

        def learn(self, data, rng):
            self.trees = [Tree(np.arange(16.0))]

        def score(self, users):
            return np.tile(self.trees[0].leaves, (len(users), 1))

    monkeypatch.setitem(MODELS, "forest", Forest)
    monkeypatch.setattr(archive, "_classes", dict(archive._classes))
    recommender = tagrec_cli.fit("forest", DATA)
    if not is_storable:
        with pytest.raises(InputError, match=r"A Tree cannot be saved.*storable"):
            recommender.save("model.npz")
        return
    with pytest.raises(InputError, match="is already registered"):
        tagrec_cli.storable("tagrec.context tree")(Tree)
    tagrec_cli.storable("forest tree")(Tree)
    recommender.save("model.npz")
    assert tagrec_cli.load("model.npz").recommend().equals(recommender.recommend())
    assert recommender.model.count_parameters() == 16


def test_parameter_count_includes_the_nonzeros_of_sparse_arrays():
    model = tagrec_cli.fit("itemknn", Data(*generate_plays_and_tags()), neighbours=7).model
    assert model.count_parameters() == 60 * 7 + 60
