"""The twin's own marginal likelihood of the scales, which tests the values that "evidence" chooses."""

import numpy as np

from bayesreg.results.route import blocks
from bayesreg.twin.whitened import Whitened


def log_marginal_likelihood(whitened: Whitened, log_scales: np.ndarray) -> np.ndarray:
    """log p(y | scales), up to a constant, for each row of the logs of all the model's scales.

    Data, priors and group means are all rows with a target and an sd. With R the QR factor of [rows target]/sd,
    the integral over the coefficients is exp(−R[-1, -1]²/2) / (∏ sd · ∏ |R[j, j]|).
    """
    data, size = whitened.data, whitened.size
    rows = np.column_stack([data["rows"], data["targets"]])
    if whitened.grouping == "pooled":
        rows = np.vstack([rows, np.column_stack([data["group rows"], data["group targets"]])])
    result = -log_scales @ data["counts"]
    if whitened.grouping != "none":
        # One row's worth of each group is its mean, which has an sd of its own or is taken up by a fixed effect.
        result += len(data["group weights"]) * log_scales[:, 0]
    for part in blocks(len(log_scales), rows.size):
        logs = log_scales[part]
        sd = np.exp(logs @ data["row powers"].T)
        if whitened.grouping == "pooled":
            mean_sd = np.sqrt(np.exp(2 * logs[:, -1:]) + np.exp(2 * logs[:, :1]) / data["group weights"])
            sd = np.hstack([sd, mean_sd])
            result[part] -= np.log(mean_sd).sum(axis=1)
        diagonal = np.linalg.qr(rows / sd[:, :, None], mode="r").diagonal(axis1=1, axis2=2)
        result[part] -= np.log(np.abs(diagonal[:, :size])).sum(axis=1) + (diagonal[:, size:] ** 2).sum(axis=1) / 2
    return result
