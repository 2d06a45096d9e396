# A convolutional network on Fashion-MNIST: 70,000 pictures of clothes, 28 pixels a side. Downloads 31 MB.
model:
  source: ../models/cnn.tl
  args: {classes: $classes}

data:
  root: https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion
  train: {x: train-images-idx3-ubyte.gz, y: train-labels-idx1-ubyte.gz}
  test: {x: t10k-images-idx3-ubyte.gz, y: t10k-labels-idx1-ubyte.gz}
  checksums:
    train-images-idx3-ubyte.gz: 3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84
    train-labels-idx1-ubyte.gz: a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845
    t10k-images-idx3-ubyte.gz: 346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073
    t10k-labels-idx1-ubyte.gz: 67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5

loss: cross_entropy
metrics: [accuracy]
optimizer: {name: adamw, lr: 2e-3}
schedule: {name: cosine}
train: {epochs: 5, batch_size: 64}
