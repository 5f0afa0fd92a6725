"""
A network that adapts to each person
====================================

Train an SPD network on SSVEP, leaving one person out, beside recentred MDM.

::

    python examples/ssvep_network.py FILE.npz [PERSON ...]

The file holds filter-bank covariances ``covs`` of shape (trials, 24, 24), for three bands of eight
channels, with ``labels`` and ``groups``. The manual's figures are for the recordings of Kalunga,
Chevallier et al. Each model sees the left-out person's trials, but never their labels.
"""

import sys

import numpy as np
import torch

from covgeo import nn
from covgeo.estimators import MDM, Recenter

BANDS, CHANNELS, FILTERS = 3, 8, 2
STEPS, RATE, DECAY = 40, 0.05, 0.01


class Network(torch.nn.Module):
    """The SPD part of TSMNet (Kobler et al. 2022), for each band."""

    def __init__(self, people, classes):
        super().__init__()
        self.filters = nn.BiMap(CHANNELS, FILTERS, bands=BANDS)
        self.norm = nn.SPDBatchNorm(FILTERS, bands=BANDS, domains=people, dispersion=True)
        self.head = torch.nn.Sequential(
            nn.LogEig(flatten=True),
            torch.nn.Flatten(),
            torch.nn.Linear(BANDS * FILTERS * (FILTERS + 1) // 2, classes),
        )

    def forward(self, X, person):
        return self.head(self.norm(self.filters(X), person))


def network_predictions(X, y, people, left_out):
    torch.manual_seed(0)
    X, y, people = torch.tensor(X).float(), torch.tensor(y), torch.tensor(people)
    network, known = Network(int(people.max()) + 1, int(y.max()) + 1), people != left_out
    optimiser = torch.optim.AdamW(network.parameters(), lr=RATE, weight_decay=DECAY)
    for _ in range(STEPS):
        optimiser.zero_grad()
        scores = network(X[known], people[known])
        torch.nn.functional.cross_entropy(scores, y[known]).backward()
        optimiser.step()
    with torch.no_grad():
        network(X[~known], left_out)  # in training mode, which takes the new person's statistics
        return network.eval()(X[~known], left_out).argmax(1).numpy()


def main(path, *chosen):
    with np.load(path) as found:
        covariances = found["covs"]
        y, people = (
            np.unique(found[name], return_inverse=True)[1] for name in ("labels", "groups")
        )
    blocks = covariances.reshape(-1, BANDS, CHANNELS, BANDS, CHANNELS)
    bands = np.einsum("nbibj->nbij", blocks)
    recentred = Recenter().fit_transform(covariances, groups=people)

    print("Person  Trials  Recentred MDM  Network")
    totals = np.zeros(3, int)
    for person in [int(number) - 1 for number in chosen] or range(people.max() + 1):
        new = people == person
        guesses = (
            MDM().fit(recentred[~new], y[~new]).predict(recentred[new]),
            network_predictions(bands, y, people, person),
        )
        counts = new.sum(), *(np.sum(each == y[new]) for each in guesses)
        totals += counts
        print("{:6}{:8}{:15}{:9}".format(person + 1, *counts), flush=True)
    print("{:>6}{:8}{:15}{:9}".format("all", *totals))


if __name__ == "__main__":
    main(*sys.argv[1:])
