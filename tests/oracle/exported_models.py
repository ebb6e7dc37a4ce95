"""Models as people write them, for the tests and the benchmark of fedavg.export."""

import torchvision
from torch import nn
from torch.nn import functional as F


class LeNet5(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(3, 6, 5), nn.Conv2d(6, 16, 5)
        self.pool = nn.MaxPool2d(2)
        self.fc1, self.fc2, self.fc3 = nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, x):
        x = self.pool(F.relu(self.conv2(self.pool(F.relu(self.conv1(x))))))
        return self.fc3(F.relu(self.fc2(F.relu(self.fc1(x.reshape(-1, 400))))))


def two_nn():
    hidden = [nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(200, 10))


def fedavg_cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 5, padding="same"), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5, padding="same"), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 10)),
    )


class Block(nn.Module):
    """With He et al.'s shortcut A, which has no weights."""

    def __init__(self, before, after):
        super().__init__()
        self.conv1 = nn.Conv2d(before, after, 3, after // before, 1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
        self.more = (after - before) // 2

    def forward(self, x):
        out = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        out += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.more, self.more)) if self.more else x
        return F.relu(out)


class ResNet20(nn.Module):
    def __init__(self):
        super().__init__()
        widths = [16] * 4 + [32] * 3 + [64] * 3
        self.conv, self.bn = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layers = nn.Sequential(*map(Block, widths, widths[1:]))
        self.linear = nn.Linear(64, 10)

    def forward(self, x):
        x = self.layers(F.relu(self.bn(self.conv(x))))
        return self.linear(F.avg_pool2d(x, x.size(3)).view(len(x), -1))


def vgg11():
    """With the one linear layer that is usual for CIFAR."""
    vgg = torchvision.models.vgg
    features = vgg.make_layers(vgg.cfgs["A"], batch_norm=True)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(512, 10))


def cnn_1d():
    return nn.Sequential(
        *(nn.Conv1d(9, 32, 7, 2, 3), nn.BatchNorm1d(32), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(32, 64, 5, dilation=2), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout1d(0.1)),
        *(nn.Conv1d(64, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 6)),
    )


def vision(name):
    return lambda: torchvision.models.get_model(name, num_classes=10)


def unet():
    from monai.networks.nets import UNet

    return UNet(2, 1, 3, (16, 32, 64, 128), (2, 2, 2), num_res_units=2)


def basic_unet():
    from monai.networks.nets import BasicUNet

    return BasicUNet(2, 1, 3)


# Each with the shape of an example, and a usual batch size.
MODELS = {
    "LeNet-5": (LeNet5, (3, 32, 32), 32),
    "2NN": (two_nn, (1, 28, 28), 10),
    "FedAvg-CNN": (fedavg_cnn, (1, 28, 28), 10),
    "ResNet-20": (ResNet20, (3, 32, 32), 64),
    "VGG-11": (vgg11, (3, 32, 32), 64),
    "MobileNetV2": (vision("mobilenet_v2"), (3, 96, 96), 32),
    "MobileNetV3": (vision("mobilenet_v3_small"), (3, 96, 96), 32),
    "DenseNet-121": (vision("densenet121"), (3, 64, 64), 16),
    "SqueezeNet": (vision("squeezenet1_1"), (3, 96, 96), 32),
    "ShuffleNetV2": (vision("shufflenet_v2_x1_0"), (3, 96, 96), 32),
    "CNN-1D": (cnn_1d, (9, 128), 64),
    "UNet": (unet, (1, 96, 96), 8),
    "BasicUNet": (basic_unet, (1, 96, 96), 8),
}
