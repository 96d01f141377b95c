# Tag recommendation on unfiltered Last.fm: predict each user's tags for their last tagged artist.
data:
  dataset: hetrec-lastfm
  target: tag
split: {method: leave_one_out, seed: 0}
models:
  - {model: pop, label: Pop}
  - {model: itemknn, label: ItemKNN}
  - {model: ease, label: EASE}
  - {model: balanced_mf, label: BalancedMF}
  - {model: ranking_fm, label: RankingFM}
  - {model: user_pop, label: Mix of counts, search: {mix: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]}}
  - {model: blend, label: Blend}
sweep: {metric: ndcg@5}
metrics: [ndcg@5, precision@5, recall@5, ndcg@10, recall@10, coverage@10]
