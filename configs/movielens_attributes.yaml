# Ratings on MovieLens 100K, adding the features of Rendle, Zhang and Koren (2019) one at a time.
data:
  dataset: ml-100k
  context: []
  attributes: true  # age, gender, occupation and region; year and genre
split: {method: random, test: 0.2, repeats: 5, seed: 0}
models:
  - {model: mean, label: Mean}
  - {model: biased_mf, label: BiasedMF}
  - {model: fm, label: FM with attributes}
  - {model: bayesian_fm, label: BayesianFM, factors: 10, inputs: []}
  - {model: bayesian_fm, label: with attributes, factors: 10, inputs: [attributes]}
  - {model: bayesian_fm, label: and rated sets, factors: 10, inputs: [attributes, rated]}
  - {model: bayesian_fm, label: and the day, factors: 10, inputs: [attributes, rated, day]}
metrics: [rmse, mae]
