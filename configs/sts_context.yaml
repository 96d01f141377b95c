# Six rating models on South Tyrol Suggests, with its 14 sparse context features.
# All models have 20 factors. `sweep` runs a grid search of 54 points for each SGD model, and of
# 9 points for BayesianFM, which is far more expensive to train.
# As in the paper, the models use only user, item and context (see `inputs`), and no `shrinkage`.
data:
  dataset: sts
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: mean, label: Mean}
  - model: biased_mf
    label: BiasedMF
    shrinkage: 0
    factors: 20
    regularization: 0.3
    epochs: 20
    bias_regularization: 0.1
    search: {regularization: [0.07, 0.3, 1.2], epochs: [5, 10, 20, 30, 50, 100], bias_regularization: [0, 0.1, 0.5]}
  - model: tf
    label: TF
    shrinkage: 0
    factors: 20
    regularization: 0.01
    epochs: 7
    context_center: 1
    search: {regularization: [0, 0.01, 0.1], epochs: [3, 5, 7, 10, 15, 30], context_center: [0, 0.5, 1]}
  - model: bias_tf
    label: BiasTF
    shrinkage: 0
    factors: 20
    regularization: 0.3
    epochs: 20
    bias_regularization: 0.3
    search: {regularization: [0.07, 0.3, 1.2], epochs: [5, 10, 20, 30, 50, 100], bias_regularization: [0.03, 0.3, 1]}
  - model: tree_bias_tf
    label: Tree-BiasTF
    shrinkage: 0
    factors: 20
    min_gain: 0
    target: rating
    bias_regularization: 0.3
    leaves: 64
    regularization: 1.2
    epochs: 15
    search: {leaves: [1, 2, 4, 10, 25, 64], regularization: [0.07, 0.3, 1.2], epochs: [7, 15, 30]}
  - model: fm
    label: FM
    inputs: []
    shrinkage: 0
    factors: 20
    learning_rate: 0.001
    regularization: 0.5
    epochs: 100
    bias_regularization: 0.2
    search: {regularization: [0.1, 0.5, 2.5], epochs: [40, 70, 100, 140, 200, 280], bias_regularization: [0.04, 0.2, 1]}
  - model: bayesian_fm
    label: BayesianFM
    inputs: []
    factors: 20
    prior_scale: 0.3
    context_prior_scale: 0.01
    search: {prior_scale: [0.03, 0.3, 3], context_prior_scale: [0.001, 0.01, 0.1]}
metrics: [rmse, mae]
sweep: {metric: rmse, method: grid, folds: 3}
