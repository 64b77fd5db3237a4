"""Logistic regression in numpy, and its cross-validation."""

from typing import NamedTuple

import numpy as np

from edgesight.values.tensors import Array

STEPS, POWER_STEPS = 100, 8
PENALTY = 1e-3  # on the weights, for features whose mean length is 1
FOLDS = 5


class Linear(NamedTuple):
    """Scores are the softmax of `features @ weights + bias`."""

    weights: Array
    bias: Array

    def predict(self, features: Array) -> Array:
        """A row of probabilities for each row of features."""
        return _softmax(features @ self.weights + self.bias)


class Regression:
    """Fits to any part of the rows. `features` are centred and scaled in place, as a copy would be large."""

    def __init__(self, features: Array, classes: Array) -> None:
        self._mean = features.mean(axis=0)
        features -= self._mean
        self._scale = np.float32(max(np.sqrt(np.vdot(features, features) / len(features)), 1e-6))
        features /= self._scale
        self._features, self._targets = features, np.eye(classes.max() + 1, dtype=np.float32)[classes]

    def fit(self, rows: Array) -> Linear:
        """Fit to the rows that a mask picks, each class weighing the same. The result takes raw features."""
        features, targets = self._features, self._targets
        totals = targets[rows].sum(axis=0)
        shares = (rows * (targets @ (1 / np.maximum(totals, 1))) / np.count_nonzero(totals))[:, None]
        shares = shares.astype(np.float32)
        step = 1 / (self._curvature(shares) + PENALTY)
        weights = ahead = np.zeros((features.shape[1], len(totals)), np.float32)
        bias = np.zeros(len(totals), np.float32)
        for number in range(STEPS):  # Nesterov's accelerated gradient
            errors = (_softmax(features @ ahead + bias) - targets) * shares
            before, weights = weights, ahead - step * ((errors.T @ features).T + PENALTY * ahead)
            ahead = weights + number / (number + 3) * (weights - before)
            bias -= errors.sum(axis=0)
        weights = weights / self._scale
        return Linear(weights, bias - self._mean @ weights)

    def _curvature(self, shares: Array) -> float:
        """The largest eigenvalue of the weighted covariance, which bounds the loss's."""
        direction, size = self._features[shares.argmax()], 0.0
        for _ in range(POWER_STEPS):
            direction = (shares[:, 0] * (self._features @ direction)) @ self._features
            size = float(np.linalg.norm(direction))
            direction = direction / max(size, 1e-12)
        return size


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares: Array = weights / weights.sum(axis=1, keepdims=True)
    return shares


def assign_folds(classes: Array, groups: Array) -> Array:
    """A fold for each picture, the same within a group. The fold is -1 where its class has no other group."""
    folds = np.full(len(classes), -1)
    for number in np.unique(classes):
        own = np.unique(groups[classes == number])
        for rank, group in enumerate(own if len(own) > 1 else ()):
            folds[groups == group] = rank % FOLDS
    return folds
