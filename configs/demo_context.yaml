# Six rating models on synthetic ratings with context effects, for a first run without a download.
# As in the paper, the models use only user, item and context (see `inputs`), and no `shrinkage`.
data:
  dataset: demo-context
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: mean, label: Mean}
  - model: biased_mf
    label: BiasedMF
    shrinkage: 0
    factors: 7
    regularization: 0.1
    search: {regularization: [0.003, 0.01, 0.03, 0.1, 0.3]}
  - model: tf
    label: TF
    shrinkage: 0
    factors: 7
    regularization: 0.1
    search: {regularization: [0.003, 0.01, 0.03, 0.1, 0.3]}
  - model: bias_tf
    label: BiasTF
    shrinkage: 0
    factors: 7
    regularization: 0.03
    search: {regularization: [0.003, 0.01, 0.03, 0.1, 0.3]}
  - model: tree_bias_tf
    label: Tree-BiasTF
    shrinkage: 0
    factors: 7
    regularization: 0.03
    leaves: 8
    search: {leaves: [1, 2, 4, 8, 16]}
  - model: fm
    label: FM
    inputs: []
    shrinkage: 0
    factors: 7
    regularization: 0.1
    search: {regularization: [0.003, 0.01, 0.03, 0.1, 0.3]}
  - model: bayesian_fm
    label: BayesianFM
    inputs: []
    factors: 7
    epochs: 100
    prior_scale: 0.3
    search: {prior_scale: [0.03, 0.3, 3]}
metrics: [rmse, mae]
sweep: {metric: rmse, method: grid, validation: 0.15}
