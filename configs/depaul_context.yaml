# Six rating models on DePaulMovie, with time, location and companion as context (13 combinations).
# All models have 64 factors. `sweep` runs a grid search of 54 points for each SGD model, and of
# 9 points for BayesianFM, which is far more expensive to train.
# As in the paper, the models use only user, item and context (see `inputs`), and no `shrinkage`.
data:
  dataset: depaul-movie
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: mean, label: Mean}
  - model: biased_mf
    label: BiasedMF
    shrinkage: 0
    factors: 64
    learning_rate: 0.02
    regularization: 0.1
    epochs: 15
    bias_regularization: 0.1
    search:
      regularization: [0.02, 0.05, 0.1, 0.2, 0.4, 0.8]
      epochs: [5, 15, 40]
      bias_regularization: [0, 0.1, 1]
  - model: tf
    label: TF
    shrinkage: 0
    factors: 64
    learning_rate: 0.02
    regularization: 0.02
    epochs: 30
    context_center: 0
    search: {regularization: [0.003, 0.02, 0.1], epochs: [3, 5, 8, 15, 30, 70], context_center: [0, 0.5, 1]}
  - model: bias_tf
    label: BiasTF
    shrinkage: 0
    factors: 64
    learning_rate: 0.02
    regularization: 0.12
    epochs: 15
    bias_regularization: 0.1
    context_center: 1
    search:
      regularization: [0.04, 0.12, 0.4]
      epochs: [5, 15, 40]
      bias_regularization: [0, 0.1, 1]
      context_center: [0.5, 1]
  - model: tree_bias_tf
    label: Tree-BiasTF
    shrinkage: 0
    factors: 64
    learning_rate: 0.02
    min_gain: 0
    bias_regularization: 0.1
    leaves: 13
    regularization: 0.12
    epochs: 15
    search: {leaves: [1, 2, 3, 5, 8, 13], regularization: [0.04, 0.12, 0.4], epochs: [5, 15, 40]}
  - model: fm
    label: FM
    inputs: []
    shrinkage: 0
    factors: 64
    learning_rate: 0.02
    regularization: 0
    epochs: 8
    bias_regularization: 0.3
    search:
      regularization: [0, 0.02, 0.1]
      epochs: [2, 3, 5, 8, 15, 40]
      bias_regularization: [0.3, 1.5, 8]
  - model: bayesian_fm
    label: BayesianFM
    inputs: []
    factors: 64
    prior_scale: 0.03
    context_prior_scale: 0.03
    search: {prior_scale: [0.003, 0.03, 0.3], context_prior_scale: [0.003, 0.03, 0.3]}
metrics: [rmse, mae]
sweep: {metric: rmse, method: grid, validation: 0.15}
