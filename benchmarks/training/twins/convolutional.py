"""Convolutional networks."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional
from workloads import SEPARABLE_WIDTHS

from twins.dense import mlp


def cnn(classes):
    stages = [m for a, b in pairwise([1, 32, 64]) for m in (nn.Conv2d(a, b, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2))]
    return nn.Sequential(*stages, nn.Flatten(), mlp(64 * 7 * 7, 128, 1, classes))


def separable(classes):
    layers = [nn.Conv2d(3, SEPARABLE_WIDTHS[0], 3, 2, 1), nn.ReLU()]
    for a, b in pairwise(SEPARABLE_WIDTHS):
        layers += [nn.Conv2d(a, a, 3, 1, 1, groups=a), nn.ReLU(), nn.Conv2d(a, b, 1), nn.ReLU()]
    return nn.Sequential(*layers, *classifier(SEPARABLE_WIDTHS[-1], classes))


def classifier(channels, classes):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


def normed_conv(inputs, outputs, kernel, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def conv_unit(inputs, outputs, kernel, stride=1, groups=1):
    return normed_conv(inputs, outputs, kernel, stride, groups).append(nn.ReLU(inplace=True))


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(conv_unit(inputs, outputs, 3, stride), normed_conv(outputs, outputs, 3))
        self.shortcut = normed_conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet18(classes):
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [conv_unit(3, widths[0], 7, stride=2), nn.MaxPool2d(3, stride=2, padding=1)]
    blocks = [BasicBlock(inputs, outputs) for inputs, outputs in pairwise(widths)]
    return nn.Sequential(*stem, *blocks, *classifier(widths[-1], classes))


def mobilenet(classes):
    channels = 32
    units = [conv_unit(3, channels, 3, stride=2)]
    for stage, pairs in enumerate([1, 2, 2, 6, 2]):
        outputs = 64 * 2**stage
        for pair in range(pairs):
            stride = 2 if stage > 0 and pair == 0 else 1
            units += [conv_unit(channels, channels, 3, stride, groups=channels), conv_unit(channels, outputs, 1)]
            channels = outputs
    return nn.Sequential(*units, *classifier(channels, classes))


def unet_level(inputs, outputs):
    return nn.Sequential(conv_unit(inputs, outputs, 3), conv_unit(outputs, outputs, 3))


class UNet(nn.Module):
    def __init__(self, width, depth, classes):
        super().__init__()
        widths = [width * 2**level for level in range(depth)]
        self.top = unet_level(3, width)
        self.down = nn.ModuleList(unet_level(channels, 2 * channels) for channels in widths)
        self.up = nn.ModuleList(unet_level(3 * channels, channels) for channels in reversed(widths))
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, images):
        skipped, features = [], self.top(images)
        for level in self.down:
            skipped.append(features)
            features = level(functional.max_pool2d(features, 2))
        for level in self.up:
            features = level(torch.cat([functional.interpolate(features, scale_factor=2), skipped.pop()], 1))
        return self.classifier(features).permute(0, 2, 3, 1)
