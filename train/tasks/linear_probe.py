"""A linear classifier on fixed features, fitted as a convex problem.

It is logistic regression on features that have been whitened by their within-class covariance.
Whitening suppresses the directions in which one class varies, such as lighting and viewpoint, and
so improves generalization to new scenes. Under a strong penalty the result approaches linear
discriminant analysis, and under a weak one, ordinary logistic regression. With multi-label targets,
each class has its own regression, and the covariance is that of the residuals given the labels.

The products over the features run in NumPy on a CPU, and in three compiled programs on an
accelerator. The Cholesky factorization and L-BFGS run on the host in both cases.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..data.imbalance import is_imbalanced
from ..data.labels import Targets
from ..engine.devices import Runtime
from ..engine.hosts import is_multi_host_scope, run_on_all_hosts
from ..metrics.calibration import fit_temperature
from ..metrics.cross_entropy import compute_example_weights, compute_mean_loss
from ..metrics.logit_adjustment import LogitAdjustment, assign_folds, fit_logit_adjustment
from ..metrics.targets import Labels, Logits, TargetEncoding, infer_target_encoding

Features = Float[np.ndarray, "examples features"]
Rows = slice | Int[np.ndarray, "rows"]

SHRINKAGE = 0.3  # of the correlation matrix, toward the identity
PENALTIES = (1.0, 0.1, 0.01, 0.001)
DEFAULT_PENALTY = 0.1  # without validation data
MAX_CROSS_VALIDATED_ROWS = 20_000  # with more, class weights suffice and the folds are slow


class LinearHead(NamedTuple):
    """A linear layer on unwhitened features, and the L2 `penalty` with which it was fitted."""

    kernel: Float[np.ndarray, "features classes"]
    bias: Float[np.ndarray, "classes"]
    penalty: float

    def compute_logits(self, features: Features) -> Logits:
        return features @ self.kernel + self.bias

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """The weights, by their names in a classifier."""
        return {
            "head.kernel": self.kernel.astype(np.float32),
            "head.bias": self.bias.astype(np.float32),
        }

    def add_bias(self, offsets: Float[np.ndarray, "classes"]) -> LinearHead:
        """Return this head with `offsets` added to its logits."""
        return self._replace(bias=self.bias + offsets)

    def apply_temperature(self, temperature: float) -> LinearHead:
        """Return this head with its logits divided by `temperature`."""
        return LinearHead(self.kernel / temperature, self.bias / temperature, self.penalty)


def _compute_moments(
    features: Features,
    row_mask: Float[np.ndarray, "examples"],
    centered_targets: Float[np.ndarray, "examples classes"],
    inverse_gram: Float[np.ndarray, "classes classes"],
) -> tuple[Float[np.ndarray, "features"], Float[np.ndarray, "features features"], np.ndarray]:
    """Return the mean, within-class covariance and mean variance of the rows in `row_mask`."""
    row_count = row_mask.sum()
    mean = row_mask @ features / row_count
    residuals = features - mean
    residuals *= row_mask[:, None]
    mean_variance = (residuals**2).mean(1).sum() / row_count
    residuals -= centered_targets @ (inverse_gram @ (centered_targets.T @ residuals))
    return mean, residuals.T @ residuals / row_count, mean_variance


def _whiten_features(
    solve_triangular: Callable[..., Features | jax.Array],
    features: Features,
    mean: Float[np.ndarray, "features"],
    cholesky_factor: Float[np.ndarray, "features features"],
) -> Features | jax.Array:
    return solve_triangular(cholesky_factor, (features - mean).T, lower=True, overwrite_b=True).T


def _compute_losses_and_gradient(
    xp: ModuleType,
    encoding: TargetEncoding,
    parameters: Float[np.ndarray, "features+1 classes"],
    whitened: Features,
    targets: Float[np.ndarray, "examples classes"],
    weights: Float[np.ndarray, "examples"],
) -> tuple[Float[np.ndarray, "examples"], Float[np.ndarray, "features+1 classes"]]:
    """Return each weighted loss, and the gradient of their sum. The last parameter row is bias."""
    logits = whitened @ parameters[:-1] + parameters[-1]
    errors = weights[:, None] * (encoding.compute_probabilities(logits, xp) - targets)
    losses = weights * encoding.compute_loss(logits, targets, xp)
    return losses, xp.vstack([whitened.T @ errors, errors.sum(0)])


class HeadSolver:
    """Fits heads to subsets of the rows of one feature matrix.

    Args:
        features: One row for each example. They are transferred to an accelerator only once.
        targets: The encoded labels of the rows.
        class_count: The number of logits.
        runtime: The device on which the matrix products run.
        balance: Whether each class has the same total weight in the loss.
    """

    def __init__(
        self,
        features: Features,
        targets: Targets,
        class_count: int,
        runtime: Runtime,
        *,
        balance: bool,
    ) -> None:
        self._targets = targets
        self._encoding = infer_target_encoding(targets)
        self._class_count = class_count
        self._balance = balance
        self._runtime = runtime
        self._features = self._transfer(features)
        if runtime.is_cpu:
            from scipy.linalg import solve_triangular
        else:
            from jax.scipy.linalg import solve_triangular

        xp = np if runtime.is_cpu else jnp
        self._compute_moments = self._compile(_compute_moments)
        self._whiten_features = self._compile(partial(_whiten_features, solve_triangular))
        self._compute_losses_and_gradient = self._compile(
            partial(_compute_losses_and_gradient, xp, self._encoding)
        )

    def fit_heads(self, rows: int | Rows, penalties: Sequence[float]) -> Iterator[LinearHead]:
        """Minimize mean cross-entropy + penalty / 2 * |whitened kernel|^2, for each of `penalties`.

        `rows` are the indices of the training rows, or the number of leading rows.
        """
        from scipy.linalg import solve_triangular
        from scipy.optimize import minimize

        # An accelerator keeps the other rows with weight 0, so that its programs have one shape.
        rows = rows if isinstance(rows, slice | np.ndarray) else slice(rows)
        features = self._features[rows] if self._runtime.is_cpu else self._features
        class_count = self._class_count
        targets = self._targets[rows]
        target_matrix = self._encoding.to_matrix(targets, class_count)
        weights = compute_example_weights(targets, class_count, balance=self._balance)
        mean, cholesky_factor = self._fit_whitening(features, target_matrix, rows)
        data = (
            self._whiten_features(features, mean, cholesky_factor),
            self._transfer(_pad_rows(target_matrix, rows, len(features))),
            self._transfer(_pad_rows(weights / weights.sum(), rows, len(features))),
        )

        def compute_objective(flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
            parameters = flat.reshape(-1, class_count).astype(np.float32)
            losses, gradient = jax.device_get(self._compute_losses_and_gradient(parameters, *data))
            parameters[-1] = 0  # the bias has no penalty
            squared_norm = (parameters**2).sum(dtype=np.float64)
            objective = losses.sum(dtype=np.float64) + penalty / 2 * squared_norm
            return objective, (gradient + penalty * parameters).ravel()

        solution = np.zeros((len(mean) + 1) * class_count)
        options = {"maxiter": 200, "ftol": 1e-6}
        for penalty in penalties:  # each starts from the previous solution
            solution = minimize(
                compute_objective,
                solution,
                args=(penalty,),
                method="L-BFGS-B",
                jac=True,
                options=options,
            ).x
            parameters = solution.reshape(-1, class_count).astype(np.float32)
            kernel = solve_triangular(cholesky_factor, parameters[:-1], lower=True, trans=1)
            yield _broadcast_head(LinearHead(kernel, parameters[-1] - mean @ kernel, penalty))

    def _fit_whitening(
        self, features: Features, targets: Float[np.ndarray, "rows classes"], rows: Rows
    ) -> tuple[Float[np.ndarray, "features"], Float[np.ndarray, "features features"]]:
        """Return the mean of the rows that have `targets`, and their shrunk covariance's factor."""
        from scipy.linalg import cholesky

        centered_targets = targets - targets.mean(0)
        moments = self._compute_moments(
            features,
            _pad_rows(np.ones(len(targets), np.float32), rows, len(features)),
            _pad_rows(centered_targets, rows, len(features)),
            np.linalg.pinv(centered_targets.T @ centered_targets, 1e-5),
        )
        mean, covariance, mean_variance = jax.device_get(moments)
        # The floor keeps a channel with almost no variance in these rows from being amplified.
        variances = covariance.diagonal() + 0.01 * mean_variance + 1e-12
        covariance = covariance * (1 - SHRINKAGE)
        covariance[np.diag_indices_from(covariance)] += SHRINKAGE * variances
        return mean, cholesky(covariance, lower=True, overwrite_a=True)

    def _transfer[T](self, array: T) -> T:
        runtime = self._runtime
        return array if runtime.is_cpu else jax.device_put(array, runtime.local.devices[0])

    def _compile[T](self, function: Callable[..., T]) -> Callable[..., T]:
        if self._runtime.is_cpu:
            return function
        runtime = replace(self._runtime, precision="float32")  # the highest matmul precision
        return jax.jit(
            runtime.with_matmul_precision(function), compiler_options=runtime.compiler_options
        )


def _pad_rows(array: np.ndarray, rows: Rows, row_count: int) -> np.ndarray:
    """Return `row_count` rows, with `array` at `rows` and zeros elsewhere."""
    if len(array) == row_count:
        return array
    padded = np.zeros((row_count, *array.shape[1:]), array.dtype)
    padded[rows] = array
    return padded


def _broadcast_head(head: LinearHead) -> LinearHead:
    """Return the first host's head. Autotuning can make each GPU host round differently."""
    return run_on_all_hosts(lambda: head)[0] if is_multi_host_scope() else head


class LinearProbe:
    """The head whose penalty gives the lowest calibrated validation loss.

    That loss weights the classes equally if they are imbalanced, with or without `balance`.
    With `balance` and few imbalanced examples, cross-validation on the training rows chooses the
    penalty instead, together with logit offsets for the rare classes.

    Args:
        features: The training rows, followed by the validation rows.
        targets: The encoded labels of the rows.
        train_count: The number of training rows.
        class_count: The number of logits.
        runtime: The device on which the matrix products run.
        balance: Whether each class has the same total weight in the training loss.

    Attributes:
        head: The selected head, fitted to the training rows.
        valid_logits: Its uncalibrated logits for the validation rows.
    """

    def __init__(
        self,
        features: Features,
        targets: Targets,
        train_count: int,
        class_count: int,
        runtime: Runtime,
        *,
        balance: bool,
    ) -> None:
        self._solver = HeadSolver(features, targets, class_count, runtime, balance=balance)
        self._row_count = len(features)
        valid_features, valid_targets = features[train_count:], targets[train_count:]
        encoding = infer_target_encoding(targets)
        class_sizes = () if encoding.is_multi_label else np.unique(targets, return_counts=True)[1]
        balance_loss = balance or is_imbalanced(class_sizes)

        def compute_valid_loss(head: LinearHead) -> float:  # loss has less variance than accuracy
            logits = head.compute_logits(valid_features)
            temperature = fit_temperature(logits, valid_targets, balance=balance_loss)
            return compute_mean_loss(logits / temperature, valid_targets, balance=balance_loss)

        self._offsets = np.zeros(class_count, np.float32)
        if balance and is_imbalanced(class_sizes) and _can_cross_validate(targets[:train_count]):
            adjustments = self._cross_validate(
                features[:train_count], targets[:train_count], class_count
            )
            penalty = min(adjustments, key=lambda penalty: adjustments[penalty].loss)
            self._offsets = adjustments[penalty].offsets
            self.head = self._fit_adjusted_head(train_count, penalty)
        elif encoding.to_matrix(valid_targets, class_count).any():
            self.head = min(self._solver.fit_heads(train_count, PENALTIES), key=compute_valid_loss)
        else:
            self.head = next(self._solver.fit_heads(train_count, [DEFAULT_PENALTY]))
        self.valid_logits = self.head.compute_logits(valid_features)

    def fit_final_head(self, refit: bool) -> LinearHead:
        """Return `head` or, with `refit`, a head with its penalty that is fitted to all rows."""
        if not refit:
            return self.head
        return self._fit_adjusted_head(self._row_count, self.head.penalty)

    def _fit_adjusted_head(self, row_count: int, penalty: float) -> LinearHead:
        return next(self._solver.fit_heads(row_count, [penalty])).add_bias(self._offsets)

    def _cross_validate(
        self, features: Features, labels: Labels, class_count: int
    ) -> dict[float, LogitAdjustment]:
        folds = assign_folds(labels)
        logits = np.zeros((len(PENALTIES), len(labels), class_count))
        for fold in np.unique(folds[folds >= 0]):
            heads = self._solver.fit_heads(np.flatnonzero(folds != fold), PENALTIES)
            logits[:, folds == fold] = [
                head.compute_logits(features[folds == fold]) for head in heads
            ]
        return {
            penalty: fit_logit_adjustment(penalty_logits[folds >= 0], labels[folds >= 0])
            for penalty, penalty_logits in zip(PENALTIES, logits, strict=True)
        }


def _can_cross_validate(labels: Labels) -> bool:
    has_two_splittable_classes = np.count_nonzero(np.bincount(labels) > 1) > 1
    return bool(has_two_splittable_classes) and len(labels) <= MAX_CROSS_VALIDATED_ROWS
