"""A Kalman filter for one coordinate. Plain floats are many times quicker than matrices this small."""


class Axis:
    """A value and its speed, which drifts at random. Spreads are standard deviations."""

    def __init__(self, value: float, spread: float, speed_spread: float) -> None:
        self.value = value
        self.speed = 0.0
        self.variance = spread**2
        self._covariance = 0.0
        self._speed_variance = speed_spread**2

    def blur(self, seconds: float, drift: float) -> None:
        """Lets time pass for the uncertainty. `drift` is how much the speed may change in a second."""
        noise = drift**2 * seconds
        self.variance += seconds * (2 * self._covariance + seconds * (self._speed_variance + noise / 3))
        self._covariance += seconds * (self._speed_variance + noise / 2)
        self._speed_variance += noise

    def correct(self, measured: float, spread: float) -> None:
        total = self.variance + spread**2
        gain, speed_gain = self.variance / total, self._covariance / total
        error = measured - self.value
        self.value += gain * error
        self.speed += speed_gain * error
        self._speed_variance -= speed_gain * self._covariance
        self._covariance *= 1 - gain
        self.variance *= 1 - gain
