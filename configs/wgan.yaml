# A Wasserstein GAN with a gradient penalty, which learns to draw the handwritten digits.
model:
  source: ../models/wgan.tl
  args: {inputs: $features, hidden: 128, latent: 16}

data: {train: digits.npz}

phases:
  - {loss: critic_loss, trainable: ["critic.*"], repeat: 5}
  - {loss: generator_loss, trainable: ["generator.*"]}
optimizer: {name: adam, lr: 1e-3, betas: [0.5, 0.9]}
schedule: {name: linear}
train: {steps: 6000, batch_size: 64}
