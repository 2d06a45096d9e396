model:
  source: sources/mlp.tl
  args:
    inputs: $features
    hidden: 4
    outputs: $classes
    dropout: 0.25
  freeze:
  - hidden.0.bias
data:
  train: ../rows.csv
  val: 0.2
  target: label
  max_categories: 100
  csv:
    encoding: utf-8
  horizon: 1
  image:
    mean:
    - 0.0
    std:
    - 1.0
  augment:
    flip: false
    crop_padding: 0
loss:
  name: cross_entropy
  label_smoothing: 0.0
optimizer:
  name: adamw
  lr: 0.02
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
schedule:
  name: cosine
  warmup_steps: 0
  min_lr: 0.0
train:
  epochs: 3
  batch_size: 8
  accumulate: 1
  shuffle: true
  seed: 0
  precision: f32
  log_every: 5
  ema: 0.5
checkpoint:
  every: "30s"
  keep: 1
  monitor: val_loss
device: auto
threads: auto
tensorboard: false
output: "."
