"""Baselines that use neither timestamps nor context. Each returns the scores of the queries."""

import warnings
from typing import Any

import numpy as np
from scipy import linalg, sparse

from peers.exported_split import ExportedSplit
from tagrec_cli.models.ranking.history import compute_confidence_weights
from tagrec_cli.support.arrays import Floats


def fit_als(
    data: ExportedSplit, factors: int, alpha: float, ridge: float, value_power: float, bm25: bool
) -> Floats:
    """Fit implicit's ALS, with the regularization `ridge * sqrt(alpha)`.

    `value_power` turns values into confidence weights as in tagrec, and `bm25` applies implicit's
    BM25 weighting to those.
    """
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.nearest_neighbours import bm25_weight

    confidence = sparse.csr_matrix(compute_confidence_weights(data.value_matrix, value_power))
    if bm25:
        confidence = bm25_weight(confidence).tocsr()
    confidence.data = 1 + alpha * confidence.data / confidence.data.mean()
    model = AlternatingLeastSquares(
        factors, ridge * alpha**0.5, iterations=10, num_threads=1, random_state=0
    )
    model.fit(confidence, show_progress=False)
    return data.select_query_scores(model.user_factors @ model.item_factors.T)


def fit_plain_ease(data: ExportedSplit, regularization: float) -> Floats:
    """Fit EASE in closed form on the binary user-item matrix."""
    matrix = data.value_matrix.sign()
    gram = (matrix.T @ matrix).toarray()
    gram[np.diag_indices_from(gram)] += regularization
    inverse = linalg.inv(gram, overwrite_a=True, assume_a="pos")
    return data.select_query_scores(matrix.toarray() - matrix @ inverse / inverse.diagonal())


def fit_slim(data: ExportedSplit, alpha: float, l1_ratio: float, positive_only: bool) -> Floats:
    """Fit irspack's SLIM on the binary user-item matrix."""
    from irspack import SLIMRecommender

    matrix = data.value_matrix.sign().astype(float)
    model = SLIMRecommender(
        matrix, alpha=alpha, l1_ratio=l1_ratio, positive_only=positive_only, n_threads=1
    ).learn()
    return data.select_query_scores((matrix @ model.W).toarray())


def create_lightfm(factors: int, penalty: float, **options: Any) -> Any:
    """Create a LightFM model with WARP loss and the L2 `penalty` on user and item features."""
    with warnings.catch_warnings(action="ignore"):  # a build without OpenMP warns on import
        from lightfm import LightFM

    return LightFM(
        factors, loss="warp", item_alpha=penalty, user_alpha=penalty, random_state=0, **options
    )


def fit_lightfm(
    data: ExportedSplit, factors: int, epochs: int, penalty: float, tags: int, identity: float
) -> Floats:
    """Fit LightFM with item features.

    An item's features are its `tags` tags of highest tf-idf, and its id with the weight `identity`.
    """
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import normalize

    tag_weights = TfidfTransformer(sublinear_tf=True).fit_transform(data.item_tag_counts).toarray()
    dropped_tags = np.argsort(-tag_weights, axis=1, kind="stable")[:, tags:]
    np.put_along_axis(tag_weights, dropped_tags, 0, axis=1)
    warm_item_count = data.item_count - data.cold_item_count
    tag_features = normalize(sparse.csr_matrix(tag_weights))
    id_features = identity * sparse.eye(data.item_count, warm_item_count)
    features = sparse.hstack([tag_features, id_features], format="csr", dtype=np.float32)
    features.eliminate_zeros()
    model = create_lightfm(factors, penalty, max_sampled=30)
    matrix = data.value_matrix[:, :warm_item_count].sign()
    model.fit(matrix, item_features=features[:warm_item_count], epochs=epochs)
    item_biases, item_embeddings = model.get_item_representations(features)
    return data.select_query_scores(model.user_embeddings @ item_embeddings.T + item_biases)
