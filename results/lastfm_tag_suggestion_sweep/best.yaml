name: lastfm_tag_suggestion_tuned
data: {dataset: hetrec-lastfm, target: tag}
split: {method: leave_one_out, seed: 0}
models:
- {model: pop, label: Pop}
- {model: itemknn, label: ItemKNN, neighbours: 300, tag_share: 0.2, popularity: 0.15, value_power: 0.25}
- {model: ease, label: EASE, regularization: 4.0, tag_weight: 0.5, max_tags: null, popularity: 0.4, damping: 0.5, value_power: 0.2,
  max_gigabytes: 4.0}
- {model: balanced_mf, label: BalancedMF, factors: 256, epochs: 6, cg_steps: 2, regularization: 0.48, alpha: 6.0, tag_weight: 2.5,
  balance: 0.4, value_power: 0.35}
- {model: ranking_fm, label: RankingFM, factors: 64, epochs: 5, learning_rate: 0.08, regularization: null, dropout: 0.15}
- {model: user_pop, label: Mix of counts, mix: 0.6}
- {model: blend, label: Blend, members: null, candidates: 100, validation: 0.15, hidden: 12}
metrics: [ndcg@5, precision@5, recall@5, ndcg@10, recall@10, coverage@10]
