# A variational autoencoder on the pictures of Fashion-MNIST, without their labels. Downloads 31 MB.
model:
  source: ../models/vae.tl
  args: {inputs: $features, hidden: 256, latent: 16}

data:
  root: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
  train: {x: train-images-idx3-ubyte.gz}
  test: {x: t10k-images-idx3-ubyte.gz}

loss: model
optimizer: {name: adam, lr: 2e-3}
schedule: {name: cosine}
train: {epochs: 10, batch_size: 128}
