# MiniLM, fine-tuned to classify the texts of a table. Needs the `text` extra, and downloads 91 MB.
model:
  pretrained: hf://sentence-transformers/all-MiniLM-L6-v2

data:
  train: messages.csv  # a column of text, and a column to predict
  target: topic
  val: 0.25
  context: 128  # a longer text is cut to this many tokens

loss: cross_entropy  # or `mse`, for numbers
metrics: [accuracy]
optimizer: {name: adamw, lr: 1e-4, clip_norm: 1}
schedule: {name: linear, warmup_steps: 4}
train: {epochs: 6, batch_size: 8}
