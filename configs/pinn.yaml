# A physics-informed network, which solves Burgers' equation. The true solution only measures it.
model:
  source: ../models/pinn.tl
  args: {hidden: 32, depth: 4, viscosity: 0.02}

data:
  train: burgers.npz
  val: 0.2

loss: model
metrics: [rmse]
optimizer: {name: adam, lr: 1e-2}
schedule: {name: one_cycle}
train: {steps: 10000, batch_size: 256, eval_every: 1000}
