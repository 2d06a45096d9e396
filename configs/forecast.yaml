# A GRU that forecasts three months of Pacific sea temperature from the last two years. The data ships with tlflow.
model:
  source: ../models/gru.tl
  args: {inputs: $features, hidden: 32, outputs: $outputs}

data:
  train: sea_temperature.csv
  time: month
  target: celsius
  context: 24
  horizon: 3
  val: 0.2

loss: mse
metrics: [mae, rmse]
optimizer: {name: adamw, lr: 1e-2}
schedule: {name: cosine}
train: {epochs: 30, batch_size: 32}
