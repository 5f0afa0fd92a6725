"""Gradients and training steps, one thread each. Answers are compared."""

from harness import compare, heading, race, relative_error, report, simulated

# isort: split
from functools import partial
from itertools import product

import torch
from spd_learn import functional, modules

from covgeo import nn, spd


def eigh_logm(X):
    values, vectors = torch.linalg.eigh(X)
    return vectors * values.log()[..., None, :] @ vectors.mT


def eigh_distance(P, Q):
    """Whitening by Cholesky leaves one eigendecomposition, which is torch at its quickest."""
    lower = torch.linalg.cholesky(P)
    half = torch.linalg.solve_triangular(lower, Q, upper=False)
    whitened = torch.linalg.solve_triangular(lower, half.mT, upper=False)
    return torch.linalg.eigh(whitened).eigenvalues.log().norm(dim=-1)


def gradients(function, *inputs):
    return torch.autograd.grad(function(*inputs).sum(), inputs)


def difference(*answers):
    """Only the symmetric part of a gradient has a meaning."""
    return relative_error(*(each + each.mT for each in map(torch.stack, answers)))


def stepper(layers, m, X):
    network = torch.nn.Sequential(*layers, torch.nn.Linear(m * (m + 1) // 2, 4)).to(X.dtype)
    optimiser, y = torch.optim.Adam(network.parameters()), torch.arange(len(X)) % 4

    def step():
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(X), y).backward()
        optimiser.step()

    return step


def training():
    """spd-learn is timed with its default of one step toward the mean, and compared with fifty."""
    heading("An Adam step of BiMap, batch norm, ReEig, LogEig and a linear layer", "spd-learn")
    for (count, n, m), dtype, dispersion in product(
        [(32, 8, 4), (64, 24, 12), (256, 22, 16)], [torch.float32, torch.float64], [False, True]
    ):
        X = torch.tensor(simulated(count, n), dtype=dtype)
        peer = modules.SPDBatchNormMeanVar if dispersion else modules.SPDBatchNormMean
        norm = nn.SPDBatchNorm(m, dispersion=dispersion)
        ours = nn.BiMap(n, m), norm, nn.ReEig(), nn.LogEig(flatten=True)
        theirs = modules.BiMap(n, m), peer(m), modules.ReEig(), modules.LogEig(flatten=True)
        with torch.no_grad():
            mapped = ours[0](X)
            gap = relative_error(norm(mapped), peer(m, n_iter=50).double()(mapped.double()))
        if not gap < 1e-4:  # spd-learn adds 1e-5 to the variance
            raise SystemExit(f"The batch norms differ by {gap:.1e}")
        (seconds, _), (peer_seconds, _) = race(
            stepper(ours, m, X), stepper(theirs, m, X), budget=2.0
        )
        job = f"{count} of {n} to {m}, {str(dtype)[6:]}" + ", dispersion" * dispersion
        report(job, seconds, peer_seconds, 1, gap)


def main():
    torch.set_num_threads(1)
    P, Q = (torch.tensor(X, requires_grad=True) for X in simulated(512, 22).reshape(2, -1, 22, 22))
    for peer, logm, distance, target in [
        ("autograd through eigh", eigh_logm, eigh_distance, 2.5),
        ("spd-learn", functional.matrix_log.apply, functional.airm_distance, None),
    ]:
        heading("Forward and backward, 256 of 22×22, float64", peer)
        for job, ours, theirs, inputs in (
            ("logm", spd.logm, logm, [P]),
            ("AIRM distance", spd.distance, distance, [P, Q]),
        ):
            compare(
                job,
                partial(gradients, ours, *inputs),
                partial(gradients, theirs, *inputs),
                target,
                difference,
                tolerance=1e-6,
            )
    training()


if __name__ == "__main__":
    main()
