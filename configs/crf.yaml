# A linear-chain CRF that finds when a simulated casino rolls its loaded die.
model:
  source: ../models/crf.tl
  args: {symbols: 6, tags: 2}

data:
  train: casino.npz
  val: 0.2

loss: model
metrics: [accuracy]
optimizer: {name: adam, lr: 0.1}
train: {epochs: 20, batch_size: 50}
