# An MLP on 1,797 handwritten digits of 8×8 pixels. The data ships with tlflow.
model:
  source: ../models/mlp.tl
  args: {inputs: $features, hidden: 128, outputs: $classes}

data:
  train: digits.csv
  target: label
  val: 0.2

loss: cross_entropy
metrics: [accuracy]
optimizer: {name: adamw, lr: 3e-3}
train: {epochs: 30, batch_size: 64}
