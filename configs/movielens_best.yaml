# The Blend ensemble and the single models on ml-latest-small, with default hyperparameters.
data:
  dataset: ml-latest-small
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: pop, label: Pop}
  - {model: bprt, label: BPR-T}
  - {model: wtagmf, label: WTagMF}
  - {model: itemknn, label: ItemKNN}
  - {model: ease, label: EASE}
  - {model: balanced_mf, label: BalancedMF}
  - {model: blend, label: Blend}
metrics: [ndcg@10, auc, recall@10, coverage@10, novelty@10]
