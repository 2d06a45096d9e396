# A diffusion model, which learns to draw the handwritten digits.
model:
  source: ../models/diffusion.tl
  args: {inputs: $features, hidden: 128, depth: 4}

data: {train: digits.npz}

loss: model
optimizer: {name: adamw, lr: 1e-2}
schedule: {name: one_cycle}
train: {steps: 6000, batch_size: 128}
