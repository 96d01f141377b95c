# Sequential (next-item) prediction on MovieLens 100K: leave-one-out, with default hyperparameters.
data:
  dataset: ml-100k
  context: []
split: {method: leave_one_out, seed: 0}
models:
  - {model: pop, label: Pop}
  - {model: itemknn, label: ItemKNN}
  - {model: ease, label: EASE}
  - {model: balanced_mf, label: BalancedMF}
  - {model: sequence, label: Sequence}
  - {model: transitions, label: Transitions}
  - {model: blend, label: Blend}
  - {model: blend, label: Blend without time, without: [time]}
metrics: [ndcg@10, recall@10, coverage@10]
