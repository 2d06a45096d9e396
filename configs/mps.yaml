# A matrix-product-state classifier on the handwritten digits that ship with tlflow.
model:
  source: ../models/mps.tl
  args: {inputs: $features, bond: 24, outputs: $classes}

data:
  train: digits.csv
  target: label
  val: 0.2

loss: cross_entropy
metrics: [accuracy]
optimizer: {name: adamw, lr: 3e-3, clip_norm: 1.0}
schedule: {name: cosine}
train: {epochs: 30, batch_size: 64}
