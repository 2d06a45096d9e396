# A small GPT that learns Shakespeare a character at a time. Downloads 1 MB.
model:
  source: ../models/gpt.tl
  args: {vocab: $vocab, context: $context, width: 128, heads: 4, layers: 4}

data:
  train: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt#sha256=86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  tokenizer: chars
  context: 64
  val: 0.1

loss: cross_entropy
optimizer: {name: adamw, lr: 1e-3, betas: [0.9, 0.99], weight_decay: 0.1, clip_norm: 1.0}
schedule: {name: cosine, warmup_steps: 100, min_lr: 1e-4}
train: {steps: 2000, batch_size: 12, eval_every: 500}
