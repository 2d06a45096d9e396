"""Each TL model's twin in PyTorch, by the name of its file.

A twin takes the same arguments as the model's `new`, and has its parameters of any one shape in the same order.
"""

from twins import attention, convolutional, dense, recurrent

TWINS = {
    "bag": dense.bag,
    "cnn": convolutional.cnn,
    "gpt": attention.Gpt,
    "gru": recurrent.Gru,
    "llama": attention.Llama,
    "lstm": recurrent.LstmLanguageModel,
    "mlp": dense.mlp,
    "mobilenet": convolutional.mobilenet,
    "resnet18": convolutional.resnet18,
    "separable": convolutional.separable,
    "unet": convolutional.UNet,
    "vit": attention.VisionTransformer,
}
