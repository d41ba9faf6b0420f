"""Train a classifier on a folder of pictures with a subfolder for each class, read as they are.

python examples/classify.py FOLDER [--size 64] [--epochs 10]

Every fifth picture is held out. To see what it is trained on:

fastshard preview FOLDER --random crop=64 --random area=0.5,1 --random hflip=True
"""

import argparse

import torch
from torch import nn
from torch.utils.data import Subset

import fastshard as fs


def block(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    values = {"mode": "RGB", "mean": 118, "std": 58}
    train = fs.Dataset(args.folder, (fs.Field(**values), fs.Info("folder")))
    test = fs.Dataset(args.folder, (fs.Field(crop=0.875, resize=args.size, **values), fs.Info("folder")))
    augment = fs.Augment(crop=args.size, area=(0.5, 1), hflip=True)
    kept = [index for index in range(len(train)) if index % 5]
    training = fs.DataLoader(Subset(train, kept), 32, shuffle=True, augment=augment, seed=0, drop_last=True)
    testing = fs.DataLoader(Subset(test, range(0, len(test), 5)), 64)

    torch.manual_seed(0)
    layers = *block(3, 16), *block(16, 32), *block(32, 64), nn.AdaptiveAvgPool2d(4), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(64 * 16, len(train.classes)))
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.002)
    for epoch in range(args.epochs):
        training.set_epoch(epoch)
        model.train()
        for pictures, labels in training:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(pictures), labels).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            right = sum((model(pictures).argmax(1) == labels).sum().item() for pictures, labels in testing)
        print(f"epoch {epoch}: {right / len(testing.dataset):.1%} of the held-out pictures right")


if __name__ == "__main__":
    main()
