# Top-k accuracy on CiteULike, with the BPR-T paper's filter and default hyperparameters.
data:
  dataset: citeulike-a
  filter: {min_user: 15, min_item: 15, max_tags: 2000}
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: pop, label: Pop}
  - {model: bprt, label: BPR-T}
  - {model: itemknn, label: ItemKNN}
  - {model: ease, label: EASE}
  - {model: balanced_mf, label: BalancedMF}
  - {model: blend, label: Blend}
metrics: [ndcg@10, auc, recall@10, coverage@10, novelty@10]
