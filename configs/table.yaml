# The default model for a table, here on the handwritten digits. `tlflow init FILE --target COLUMN` fits it to your own.
model:
  source: ../models/tabular.tl
  args:
    features: $features
    numbers: $numbers
    quantiles: $quantiles
    ids: $ids
    idf: $idf
    outputs: $outputs
    classifies: true
    members: $folds
    width: 64
    depth: 3
    dropout: 0.2
    penalty: 0.0014
    ridge: 0.0011

data:
  train: digits.csv
  target: label
  columns: {label: category}
  out_of_fold: 8

loss: model
metrics: [accuracy]
optimizer:
  name: adamw
  lr: 0.015
  betas: [0.9, 0.99]
  weight_decay: 0.17
  groups:
    - {match: ["*.rises", "effects.of_ids", "linear.*"], lr: 0.045}
    - {match: ["*.gates", "*.bias", "effects.*"], weight_decay: 0}
schedule: {name: cosine, warmup_steps: 380}
train: {steps: 1900, batch_size: 128, drop_last: true, eval_every: 47, log_every: 47, patience: 8, ema: 0.99}
