# Top-k accuracy on Last.fm, with the BPR-T paper's filter and default hyperparameters.
data:
  dataset: hetrec-lastfm
  filter: {min_user: 10, min_item: 10, repeat: true, max_tags: 2000}
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: pop, label: Pop}
  - {model: bprt, label: BPR-T}
  - {model: itemknn, label: ItemKNN}
  - {model: ease, label: EASE}
  - {model: balanced_mf, label: BalancedMF}
  - {model: blend, label: Blend}
metrics: [ndcg@10, auc, recall@10, coverage@10, novelty@10]
