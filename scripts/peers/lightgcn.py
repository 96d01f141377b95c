"""PyTorch Geometric's LightGCN, with its BPR loss."""

import typing
import warnings

import numpy as np
import torch
from scipy import sparse
lazy from torch_geometric import inspector
lazy from torch_geometric.nn import LightGCN

from peers.exported_split import EpochIterator, ExportedSplit
from peers.torch_setup import configure_torch
from tagrec_cli.support.arrays import Floats

BATCH_SIZE = 8192  # user-item pairs


def train_lightgcn(
    data: ExportedSplit, factors: int, layers: int, penalty: float, learning_rate: float
) -> EpochIterator:
    """Train LightGCN with one uniform negative per pair. Item nodes follow the user nodes."""
    configure_torch()
    _patch_torch_geometric()
    adjacency = _build_normalized_adjacency(data.value_matrix.sign())
    model = LightGCN(data.user_count + data.item_count, factors, layers, normalize=False)
    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    users, items = (torch.from_numpy(indices).long() for indices in data.value_matrix.nonzero())

    @torch.no_grad()
    def compute_scores() -> Floats:
        embeddings = model.get_embedding(adjacency)
        user_embeddings, item_embeddings = embeddings.split([data.user_count, data.item_count])
        return data.select_query_scores(user_embeddings.numpy() @ item_embeddings.numpy().T)

    while True:
        for batch in torch.randperm(len(users)).split(BATCH_SIZE):
            user_nodes = users[batch]
            positive_nodes = data.user_count + items[batch]
            negative_nodes = data.user_count + torch.randint(data.item_count, batch.shape)
            edges = torch.stack([user_nodes.repeat(2), torch.cat([positive_nodes, negative_nodes])])
            positive_scores, negative_scores = model(adjacency, edges).chunk(2)
            batch_nodes = torch.cat([user_nodes, positive_nodes, negative_nodes])
            loss = model.recommendation_loss(positive_scores, negative_scores, batch_nodes, penalty)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        yield compute_scores


def _build_normalized_adjacency(matrix: sparse.csr_matrix) -> torch.Tensor:
    """Build the symmetrically normalized adjacency matrix of the user-item graph `matrix`.

    Otherwise the model would normalize it again in every layer of every step.
    """
    adjacency = sparse.bmat([[None, matrix], [matrix.T, None]], format="csr")
    degrees = np.diff(adjacency.indptr).clip(min=1).astype(np.float32)
    scale = sparse.diags(degrees**-0.5)
    normalized = (scale @ adjacency @ scale).sorted_indices()
    with warnings.catch_warnings(action="ignore"):  # torch warns that sparse tensors are in beta
        return torch.sparse_csr_tensor(
            normalized.indptr, normalized.indices, normalized.data, normalized.shape
        )


def _patch_torch_geometric() -> None:
    """Replace two functions that PyTorch Geometric 2.8 calls and that torch and Python changed.

    Neither affects a fit.
    """
    torch.jit.script = lambda code: code  # called on import, so this must precede the lazy imports
    inspector.eval_type = lambda hint, names: typing._eval_type(hint, names, None, type_params=())
