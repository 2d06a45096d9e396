# A new head on a pretrained ResNet-18, for a folder of your own images. Needs the `images` and `hub` extras, and downloads 47 MB.
model:
  source: ../models/resnet18.tl
  args: {classes: $classes}
  init_from: hf://timm/resnet18.a1_in1k
  init_skip: ["fc.*"]
  trainable: ["fc.*"]

data:
  train: ../photos  # a subfolder for each class: photos/cat/1.jpg, photos/dog/1.jpg ...
  val: 0.2
  image: {size: 224, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  augment: {flip: true}

loss: cross_entropy
metrics: [accuracy]
optimizer: {name: adamw, lr: 1e-2}
schedule: {name: cosine}
train: {epochs: 3, batch_size: 16}
