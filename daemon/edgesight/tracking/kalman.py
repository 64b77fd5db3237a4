"""A Kalman filter for one coordinate. Plain floats are many times quicker than matrices this small."""

import math

from edgesight.geometry import Box, centre, clip_box, sides

JITTER = 0.06  # of a detection's centre, in sizes
FIRST_SPEED = 2.5  # how fast a new object may be, in sizes a second
DRIFT = 1.0  # how much its speed may change in a second
CREEP = 0.15  # a lower speed is jitter
COAST_SECONDS = 1.5  # a prediction goes no further
RESIZE_SECONDS = 0.3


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


class Course:
    def __init__(self, box: Box, aspect: float) -> None:
        """`aspect` is the frame's width over its height."""
        self.box = box
        self._aspect = aspect
        self._width, self._height = sides(box)
        self._measure()
        self._x, self._y = (
            Axis(value, JITTER * size, FIRST_SPEED * size)
            for value, size in zip(centre(box), self.size, strict=True)
        )
        self._coasted = 0.0

    @property
    def speed(self) -> float:
        """In sizes a second."""
        return math.hypot(self._x.speed / self.size[0], self._y.speed / self.size[1])

    @property
    def velocity(self) -> tuple[float, float]:
        return self._x.speed, self._y.speed

    @property
    def spread(self) -> float:
        """How far from the prediction a detection is likely to be, in sizes."""
        return math.sqrt(self._x.variance / self.size[0] ** 2 + JITTER**2)

    def distance(self, box: Box) -> float:
        """Between centres, in sizes."""
        x, y = centre(box)
        return math.hypot((x - self._x.value) / self.size[0], (y - self._y.value) / self.size[1])

    def advance(self, seconds: float) -> None:
        moving = min(seconds, max(COAST_SECONDS - self._coasted, 0.0)) if self.speed > CREEP else 0.0
        self._coasted += seconds
        self._x.blur(seconds, DRIFT * self.size[0])
        self._y.blur(seconds, DRIFT * self.size[1])
        if moving:
            self._x.value += self._x.speed * moving
            self._y.value += self._y.speed * moving
            self._place()

    def halt(self) -> None:
        self._x.speed = self._y.speed = 0.0

    def correct(self, box: Box) -> None:
        width, height = sides(box)
        gain = 1 - math.exp(-max(self._coasted, 0.05) / RESIZE_SECONDS)
        self._width += gain * (width - self._width)
        self._height += gain * (height - self._height)
        self._measure()
        x, y = centre(box)
        self._x.correct(x, JITTER * self.size[0])
        self._y.correct(y, JITTER * self.size[1])
        self._coasted = 0.0
        self._place()

    def _measure(self) -> None:
        """The side of a square of the box's area, as fractions of the frame's width and of its height."""
        side = math.sqrt(self._width * self._height * self._aspect)
        self.size = side / self._aspect, side

    def _place(self) -> None:
        x, y, dx, dy = self._x.value, self._y.value, self._width / 2, self._height / 2
        box = x - dx, y - dy, x + dx, y + dy
        self.box = box if dx < x < 1 - dx and dy < y < 1 - dy else clip_box(box)
