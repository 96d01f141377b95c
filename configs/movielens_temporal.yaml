# A temporal split of MovieLens 100K: three consecutive windows, each trained on all earlier data.
data:
  dataset: ml-100k
  context: []
split: {method: temporal, test: 0.3, windows: 3, seed: 0}
models:
  - {model: pop, label: Pop}
  - {model: recent_pop, label: RecentPop}
  - {model: itemknn, label: ItemKNN}
  - {model: ease, label: EASE}
  - {model: balanced_mf, label: BalancedMF}
  - {model: sequence, label: Sequence}
  - {model: transitions, label: Transitions}
  - {model: blend, label: Blend}
  - {model: blend, label: Blend without time, without: [time]}
metrics: [ndcg@10, recall@10, coverage@10]
