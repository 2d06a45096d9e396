model:
  source: sources/halves.tl
data:
  train: ../rows.npz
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
  name: mse
optimizer:
  name: sgd
  lr: 0.05
  momentum: 0.5
schedule:
  name: constant
  warmup_steps: 0
train:
  steps: 3
  batch_size: 64
  accumulate: 1
  shuffle: true
  seed: 0
  precision: f32
checkpoint:
  every: "30s"
  keep: 3
  monitor: val_loss
device: auto
threads: auto
tensorboard: false
output: "."
