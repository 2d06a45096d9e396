# Fine-tunes all of DistilGPT2 on Shakespeare. Needs the `text` extra, and downloads 355 MB.
model:
  source: ../models/gpt2.tl
  args: {vocab: 50257, context: 1024, width: 768, heads: 12, layers: 6}
  init_from: hf://distilbert/distilgpt2

data:
  train: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt#sha256=86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  tokenizer: hf://distilbert/distilgpt2
  context: 128
  val: 0.01

loss: cross_entropy
metrics: [perplexity]
optimizer: {name: adamw, lr: 5e-5, clip_norm: 1.0}
schedule: {name: cosine, warmup_steps: 5}
train: {steps: 50, batch_size: 2}
checkpoint: {every: 10m, keep: 1}
