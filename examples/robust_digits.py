"""Train a small network on scikit-learn's digits, plainly and robustly, and attack both."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

from wdro_fw.torch import SinkhornLoss

RADIUS, EPOCHS = 0.5, 30  # pixels run from 0 to 1


def train(x: Tensor, y: Tensor, seed: int, is_robust: bool) -> nn.Module:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    loss, optimiser = nn.CrossEntropyLoss(), torch.optim.Adam(model.parameters(), 1e-2)
    robust = SinkhornLoss(model, loss, RADIUS)  # the first changed line
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(y)).split(128):
            optimiser.zero_grad()
            value = robust(x[rows], y[rows]) if is_robust else loss(model(x[rows]), y[rows])
            value.backward()
            optimiser.step()
    return model


def attack(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """Projected gradient ascent, within the radius of each image."""
    move = torch.zeros_like(x)
    for _ in range(40):
        move.requires_grad_()
        # In float64 the gradient of a confident prediction does not vanish.
        value = nn.functional.cross_entropy(model(x + move).double(), y, reduction="sum")
        gradient = nn.functional.normalize(torch.autograd.grad(value, move)[0].double(), eps=1e-300)
        move = (move.detach() + RADIUS / 8 * gradient.float()).renorm(2, 0, RADIUS)
    return x + move


def accuracies(seed: int, is_robust: bool) -> list[float]:
    """On held-out images: clean, and under attack."""
    images, labels = load_digits(return_X_y=True)
    tensors = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
    x, x_test, y, y_test = train_test_split(*tensors, random_state=seed)
    model = train(x, y, seed, is_robust)
    shown = x_test, attack(model, x_test, y_test)
    return [float((model(inputs).argmax(dim=1) == y_test).float().mean()) for inputs in shown]


def main() -> None:
    print(f"Held-out accuracy. The attack moves each image by {RADIUS} in the l2 norm.")
    print(f"{'':4}{'plain training':>20}{'robust training':>20}")
    print("seed" + f"{'clean':>10}{'attacked':>10}" * 2)
    for seed in range(3):
        row = accuracies(seed, False) + accuracies(seed, True)
        print(f"{seed:4}" + "".join(f"{value:10.1%}" for value in row))


if __name__ == "__main__":
    main()
