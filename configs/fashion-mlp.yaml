# An MLP on Fashion-MNIST: 70,000 pictures of clothes, 28 pixels a side. Downloads 31 MB.
model:
  source: ../models/mlp.tl
  args: {inputs: $features, hidden: 256, outputs: $classes}

data:
  root: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
  train: {x: train-images-idx3-ubyte.gz, y: train-labels-idx1-ubyte.gz}
  test: {x: t10k-images-idx3-ubyte.gz, y: t10k-labels-idx1-ubyte.gz}

loss: cross_entropy
metrics: [accuracy]
optimizer: {name: adamw, lr: 2e-3}
schedule: {name: cosine}
train: {epochs: 15, batch_size: 128}
