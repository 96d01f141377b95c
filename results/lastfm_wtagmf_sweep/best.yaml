name: lastfm_wtagmf_tuned
data:
  dataset: hetrec-lastfm
  filter: {max_tags: 2000}
split: {method: kfold, folds: 5, seed: 0}
models:
- {model: mf, label: MF, factors: 20, epochs: 20, cg_steps: 2, regularization: 150.0, alpha: 10.0}
- {model: tagmf, label: TagMF, factors: 20, epochs: 20, cg_steps: 2, regularization: 150.0, alpha: 4.0, mu1: 0.05, mu2: 1.2}
- {model: wtagmf, label: WTagMF, factors: 20, epochs: 20, cg_steps: 2, regularization: 200.0, alpha: 20.0, mu1: 0.5, mu2: 0.5,
  beta: 5.0, gamma: 300.0}
metrics: [percentile_rank, percentile_rank_warm, percentile_rank_cold, sampled_percentile_rank@100, auc, ndcg@10]
