# A pretrained ResNet or ViT, fine-tuned on a folder of your own images. Needs the `images` and `hub` extras, and downloads 47 MB.
model:
  pretrained: hf://timm/resnet18.a1_in1k  # it brings its own resizing and scaling
  trainable: ["fc.*"]  # only the new head, which a ViT calls `classifier`; to tune every layer, remove this and lower the rate

data:
  train: ../photos  # a subfolder for each class: photos/cat/1.jpg, photos/dog/1.jpg ...
  val: 0.2
  augment: {flip: true}

loss: cross_entropy
metrics: [accuracy]
optimizer: {name: adamw, lr: 1e-2}
schedule: {name: cosine}
train: {epochs: 3, batch_size: 16}
