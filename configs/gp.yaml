# A Gaussian process fitted by marginal likelihood to simulated data. It needs the `linalg` extra.
model:
  source: ../models/gp.tl
  args: {inputs: $features, capacity: 200}

data:
  train: waves.csv
  target: y
  val: 0.2

loss: model
metrics: [rmse]
optimizer: {name: adam, lr: 0.05}
train: {epochs: 200, batch_size: 200, eval_every: 20}   # one batch holds all the training rows
checkpoint: {monitor: val_rmse}
