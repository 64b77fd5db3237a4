"""A Kalman filter for where a box is going."""

import math

from edgesight.geometry import Box, Point, centre, clip_box, sides
from edgesight.tracking.parameters import KalmanParameters

EDGE = 0.01  # a box this near to the frame's edge is taken to be cut by it


def edges_touched(box: Box) -> tuple[int, int]:
    """For x and y: -1 at the frame's low edge, 1 at its high edge, 0 at neither or both."""
    return (box[2] > 1 - EDGE) - (box[0] < EDGE), (box[3] > 1 - EDGE) - (box[1] < EDGE)


class _Axis:
    """A constant-velocity Kalman filter for one coordinate. Floats are far quicker than 2 x 2 matrices."""

    def __init__(self, value: float, noise: float, speed_noise: float) -> None:
        self.value, self.speed = value, 0.0
        self.variance, self._covariance, self._speed_variance = noise**2, 0.0, speed_noise**2

    def predict_covariance(self, seconds: float, process_noise: float) -> None:
        noise = process_noise**2 * seconds
        self.variance += seconds * (2 * self._covariance + seconds * (self._speed_variance + noise / 3))
        self._covariance += seconds * (self._speed_variance + noise / 2)
        self._speed_variance += noise

    def update(self, measured: float, noise: float) -> None:
        total = self.variance + noise**2
        gain, speed_gain = self.variance / total, self._covariance / total
        error = measured - self.value
        self.value += gain * error
        self.speed += speed_gain * error
        self._speed_variance -= speed_gain * self._covariance
        self._covariance *= 1 - gain
        self.variance *= 1 - gain


class BoxKalmanFilter:
    """Filters a box's centre, and smooths its width and height.

    It follows the whole object. Of a box that the frame cuts, only the far side tells where that is.
    """

    def __init__(self, box: Box, aspect: float, parameters: KalmanParameters) -> None:
        self.box = box
        self._aspect, self._parameters = aspect, parameters
        self._resize(*sides(box))
        self._x, self._y = (
            _Axis(value, parameters.measurement_noise * size, parameters.initial_speed_noise * size)
            for value, size in zip(centre(box), self.size, strict=True)
        )
        self._since_update = 0.0

    @property
    def velocity(self) -> tuple[float, float]:
        """In sizes a second."""
        return self._x.speed / self.size[0], self._y.speed / self.size[1]

    @property
    def speed(self) -> float:
        """In sizes a second."""
        return math.hypot(*self.velocity)

    @property
    def uncertainty(self) -> float:
        """How far from the prediction a detection is likely to be, in sizes."""
        return math.sqrt(self._x.variance / self.size[0] ** 2 + self._parameters.measurement_noise**2)

    def distance(self, box: Box) -> float:
        """Between centres, in sizes."""
        x, y = self._centre_of(box)
        return math.hypot((x - self._x.value) / self.size[0], (y - self._y.value) / self.size[1])

    def predict(self, seconds: float) -> None:
        """Move on by `seconds`, but no further than `max_coast_seconds` from the latest update."""
        p = self._parameters
        moving = min(seconds, max(p.max_coast_seconds - self._since_update, 0.0))
        self._since_update += seconds
        self._x.predict_covariance(seconds, p.process_noise * self.size[0])
        self._y.predict_covariance(seconds, p.process_noise * self.size[1])
        if moving:
            self._x.value += self._x.speed * moving
            self._y.value += self._y.speed * moving
            self._place()

    def update(self, box: Box) -> None:
        """Correct the prediction by an observed box."""
        p, (width, height), (edge_x, edge_y) = self._parameters, sides(box), edges_touched(box)
        # A box of the wrong size is usually a part of the object, or takes in a neighbour.
        error = math.hypot(math.log(height / self._height), math.log(width / self._width) / 2)
        doubt = 1 if edge_x or edge_y else 1 + (error / p.size_noise) ** 2
        gain = 1 - math.exp(-self._since_update / (p.resize_seconds * doubt))
        noise = p.measurement_noise * math.sqrt(doubt)
        more_height = max(height - self._height, 0) if edge_y else gain * (height - self._height)
        more_width = max(width - self._width, 0) if edge_x else gain * (width - self._width)
        self._x.value += edge_x * more_width / 2
        self._y.value += edge_y * more_height / 2
        self._resize(self._width + more_width, self._height + more_height)
        x, y = self._centre_of(box)
        self._x.update(x, noise * self.size[0])
        self._y.update(y, noise * self.size[1])
        self._since_update = 0.0
        self._place()

    def move(self, shift: Point) -> None:
        """The whole picture has shifted."""
        self._x.value += shift[0]
        self._y.value += shift[1]
        self._place()

    def halt(self) -> None:
        """Set its speed to zero."""
        self._x.speed = self._y.speed = 0.0

    def _centre_of(self, box: Box) -> Point:
        """Of this object, if `box` is as much of it as the frame shows."""
        (x, y), (width, height), (edge_x, edge_y) = centre(box), sides(box), edges_touched(box)
        return x + edge_x * (self._width - width) / 2, y + edge_y * (self._height - height) / 2

    def _resize(self, width: float, height: float) -> None:
        self._width, self._height = width, height
        side = math.sqrt(width * height * self._aspect)
        self.size = side / self._aspect, side  # one size, as fractions of the frame's width and height

    def _place(self) -> None:
        x, y, dx, dy = self._x.value, self._y.value, self._width / 2, self._height / 2
        box = x - dx, y - dy, x + dx, y + dy
        self.box = box if dx < x < 1 - dx and dy < y < 1 - dy else clip_box(box)
