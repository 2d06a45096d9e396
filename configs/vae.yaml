# A variational autoencoder on the pictures of Fashion-MNIST, without their labels. Downloads 31 MB.
model:
  source: ../models/vae.tl
  args: {inputs: $features, hidden: 256, latent: 16}

data:
  root: https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion
  train: {x: train-images-idx3-ubyte.gz}
  test: {x: t10k-images-idx3-ubyte.gz}
  checksums:
    train-images-idx3-ubyte.gz: 3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84
    t10k-images-idx3-ubyte.gz: 346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073

loss: model
optimizer: {name: adam, lr: 2e-3}
schedule: {name: cosine}
train: {epochs: 10, batch_size: 128}
