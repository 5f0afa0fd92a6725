"""Square roots of lower triangular matrices, by Björck and Hammarling's recurrence."""

from covgeo._kernels.jit import Kernel, Stack, StackOut, Work
from covgeo._kernels.lanes import WIDTH, scalars, sqrt, vectors
from covgeo._kernels.layout import gather, scatter


@Kernel
def triangular_root(lowers: Stack, out: StackOut, work: Work) -> None:
    """The R with R R = L and a positive diagonal. `work` holds n² vectors."""
    count, n = lowers.shape[0], lowers.shape[1]
    a = vectors(work)
    for first in range(0, count, WIDTH):
        gather(scalars(lowers), n * n, first, count, a)
        for i in range(n):
            row = a + i * n
            row[i] = sqrt(row[i])
            for j in range(i - 1, -1, -1):
                above = a + j * n
                x = row[j] = row[j] / (row[i] + above[j])
                for k in range(j):
                    row[k] -= x * above[k]
        scatter(a, n * n, first, count, scalars(out))
