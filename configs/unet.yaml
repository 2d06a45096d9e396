# A U-Net that gives each pixel of your own images a class. Needs the `images` extra.
model:
  source: ../models/unet.tl
  args: {channels: $channels, outputs: $outputs, width: 16, depth: 3}

data:
  train: ../scenes  # images/1.jpg has the mask masks/1.png, and so on
  val: 0.2
  image: {size: 128}
  augment: {flip: true, rotate: 15, resized_crop: 0.6, jitter: 0.2}

loss: cross_entropy
metrics: [iou, accuracy]
checkpoint: {monitor: val_iou}
optimizer: {name: adamw, lr: 3e-3}
schedule: {name: cosine, warmup_steps: 20}
train: {steps: 600, batch_size: 8, eval_every: 50}
