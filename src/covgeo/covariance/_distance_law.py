"""The law of the Mahalanobis distance of Gaussian rows from a Gaussian fitted to n of them.

With p features, d² of a training row is (n-1)²/n Beta(p/2, (n-p-1)/2) (Wilks 1962), and d² of a
new row is (n²-1)/n BetaPrime(p/2, (n-p)/2), which is Hotelling's F law.

A shrunk covariance has no exact law. But d² is still a multiple of the row's leverage, a diagonal
element of a hat matrix whose eigenvalues h are known, and so are the mean and variance of a
leverage. The Beta law with those two moments is the one above when there is no shrinkage.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special


class DistanceLaw(NamedTuple):
    """`unshrunk * n d² / (n-1)²` of a training row is Beta(`a`, `b`)."""

    n: float
    a: float
    b: float
    unshrunk: float = 1.0
    target_noise: float = 0.0  # about 1/n where the estimated diagonal is all that counts

    @classmethod
    def exact(cls, count: float, rank: int) -> Self:
        return cls(count, rank / 2, max(count - 1 - rank, 0) / 2)

    @classmethod
    def shrunk(cls, count: float, covariance: np.ndarray, amount: float) -> Self:
        """The law after the sample `covariance` has been shrunk toward its diagonal."""
        deviation = np.sqrt(covariance.diagonal())
        varies = deviation > 0
        correlation = covariance[np.ix_(varies, varies)] / np.outer(*[deviation[varies]] * 2)
        unshrunk = max(1 - amount, 1e-6)  # the limit at 0 is a Gamma law
        kept = unshrunk * np.linalg.eigvalsh(correlation).clip(0)
        hat, freedom = kept / (kept + amount), count - 1
        mean = hat.sum() / freedom
        variance = 2 * (hat @ hat / freedom - mean**2) / (freedom + 2)
        if not variance > 0:
            return cls.exact(count, len(hat))
        total = mean * (1 - mean) / variance - 1
        target_noise = amount * hat.mean() / unshrunk / (freedom * (1 - mean))
        return cls(count, mean * total, (1 - mean) * total, unshrunk, target_noise)

    def p_values(self, distances: np.ndarray, training: bool) -> np.ndarray:
        if self.a == 0:  # no feature varies
            return (distances < 1).astype(float)
        if not training:
            a, b, unit = self._new_rows()
            return special.betainc(b, a, unit / (unit + distances**2))
        if self.b == 0:  # so few rows are all equally far out
            return np.ones_like(distances)
        unit = (self.n - 1) ** 2 / self.n / self.unshrunk
        return special.betaincc(self.a, self.b, np.minimum(distances**2, unit) / unit)

    def threshold(self, rate: float) -> float:
        """The distance that this share of new rows exceeds."""
        if self.a == 0:
            return 1.0
        a, b, unit = self._new_rows()
        return float(
            np.sqrt(unit * special.betainccinv(a, b, rate) / special.betaincinv(b, a, rate))
        )

    def _new_rows(self) -> tuple[float, float, float]:
        """d² of a new row is unit × BetaPrime(a, b).

        The row had no part in the diagonal either. As when z² becomes t², that adds 2/n to the
        mean and 6/n to the relative variance.
        """
        longer, wider = 1 + 2 * self.target_noise, 1 + 6 * self.target_noise
        unit = (self.n - 1 / self.n) / self.unshrunk
        return self.a / wider, self.b + 0.5, unit * longer * wider
