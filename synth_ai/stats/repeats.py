"""What `c` passes in `n` repeats of one seed say about `k` fresh tries."""

from math import comb


def pass_at_k(n: int, c: int, k: int) -> float | None:
    """The unbiased chance that any of k tries passes (Chen et al. 2021). None if k > n."""
    return 1 - comb(n - c, k) / comb(n, k) if k <= n else None


def pass_hat_k(n: int, c: int, k: int) -> float | None:
    """The unbiased chance that all of k tries pass (Yao et al. 2024). None if k > n."""
    return comb(c, k) / comb(n, k) if k <= n else None
