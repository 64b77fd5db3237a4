"""A Kalman filter for where a box is going."""

import math

from edgesight.tracking.parameters import KalmanParameters
from edgesight.values.geometry import Box, Point, centre, clip_box, sides

EDGE = 0.01  # a box this near to the frame's edge is taken to be cut by it
MAX_GROWTH = 0.3  # of the logarithm of the size, in one prediction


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
    """Filters a box's centre and the logarithm of its size, and smooths its aspect ratio.

    It models constant velocity seen in perspective: what comes nearer grows, and speeds up as it does.
    It estimates the whole object, so a box that the frame cuts is placed by its uncut side.
    """

    def __init__(self, box: Box, aspect: float, parameters: KalmanParameters) -> None:
        p, self._aspect, self._parameters = parameters, aspect, parameters
        self._since_update = 0.0
        self._scale = _Axis(0, p.measurement_noise, p.growth_share * p.initial_speed_noise)
        self._set_sides(*sides(box))
        self._x, self._y = (
            _Axis(value, p.measurement_noise * size, p.initial_speed_noise * size)
            for value, size in zip(centre(box), self.size, strict=True)
        )
        self._place()

    @property
    def velocity(self) -> tuple[float, float]:
        """The velocity along x and y, in sizes a second."""
        return self._x.speed / self.size[0], self._y.speed / self.size[1]

    @property
    def speed(self) -> float:
        """The magnitude of the velocity, in sizes a second."""
        return math.hypot(*self.velocity)

    @property
    def uncertainty(self) -> float:
        """How far from the prediction a detection is likely to be, in sizes."""
        return math.sqrt(self._x.variance / self.size[0] ** 2 + self._parameters.measurement_noise**2)

    def distance(self, box: Box) -> float:
        """The distance from the predicted centre to the box's, in sizes."""
        x, y = self._centre_of(box)
        return math.hypot((x - self._x.value) / self.size[0], (y - self._y.value) / self.size[1])

    def predict(self, seconds: float) -> None:
        """Move on by `seconds`, but no further than `max_coast_seconds` from the latest update."""
        p, scale = self._parameters, self._scale
        moving = min(seconds, max(p.max_coast_seconds - self._since_update, 0.0))
        self._since_update += seconds
        noise = math.hypot(p.process_noise, p.process_share * self.speed)
        self._x.predict_covariance(seconds, noise * self.size[0])
        self._y.predict_covariance(seconds, noise * self.size[1])
        scale.predict_covariance(seconds, noise * p.growth_share)
        if moving:
            # Size goes with 1 / distance, and speed in the picture with its square.
            growth = min(max(scale.speed * moving, -MAX_GROWTH), MAX_GROWTH)
            factor, scale.value = math.exp(growth), scale.value + growth
            for axis in (self._x, self._y):
                axis.value += axis.speed * moving * factor
                axis.speed *= factor**2
            self._place()

    def update(self, box: Box, noise_factor: float = 1.0) -> None:
        """Correct the prediction by an observed box."""
        p, (width, height), (edge_x, edge_y) = self._parameters, sides(box), edges_touched(box)
        noise = p.measurement_noise * noise_factor
        if edge_x or edge_y:
            self._update_cut_size(width, height, edge_x, edge_y, noise)
        else:
            # A box of the wrong shape is usually a part of the object, or takes in a neighbour.
            error = math.log(width / height) - self._shape
            scale = math.log(width * height) / 2
            surprise = (scale - self._scale.value) ** 2 / (self._scale.variance + p.shape_noise**2 / 4)
            doubt = 1 + (error / p.shape_noise) ** 2 + surprise
            self._shape += error * (
                1 - math.exp(-self._since_update / (p.reshape_seconds * doubt * noise_factor**2))
            )
            noise *= math.sqrt(doubt)
            self._scale.update(scale, noise * math.sqrt(doubt))
        self._resize()
        self._update_centre(self._centre_of(box), noise)

    def update_from_blob(self, blob: Box) -> None:
        """Correct the prediction by a blob, which is taken to be all of the object, even at an edge."""
        p, (width, height) = self._parameters, sides(blob)
        self._set_sides(
            self._width + 0.7 * (width - self._width), self._height + 0.7 * (height - self._height)
        )
        self._scale.speed = 0.0  # a blob's size tells too little of its distance
        self._update_centre(centre(blob), p.measurement_noise * p.blob_noise_factor)

    def reset(self, box: Box) -> None:
        """Take this box as it is, and keep the speeds."""
        self._set_sides(*sides(box))
        self._x.value, self._y.value = centre(box)
        self._since_update = 0.0
        self._place()

    def move(self, shift: Point) -> None:
        """Shift the estimate along with the whole picture."""
        self._x.value += shift[0]
        self._y.value += shift[1]
        self._place()

    def halt(self) -> None:
        """Set its speeds to zero."""
        self._x.speed = self._y.speed = self._scale.speed = 0.0

    def _update_centre(self, measured: Point, noise: float) -> None:
        self._x.update(measured[0], noise * self.size[0])
        self._y.update(measured[1], noise * self.size[1])
        self._since_update = 0.0
        self._place()

    def _update_cut_size(self, width: float, height: float, edge_x: int, edge_y: int, noise: float) -> None:
        """Update the size from a box at the frame's edge, whose cut side is only a lower bound."""
        if not (edge_x and edge_y):
            factor = height / self._height if edge_x else width / self._width
            self._scale.update(self._scale.value + math.log(factor), 2 * noise)
            self._resize()
        more_width, more_height = max(width - self._width, 0), max(height - self._height, 0)
        more_width, more_height = more_width if edge_x else 0, more_height if edge_y else 0
        self._x.value += edge_x * more_width / 2
        self._y.value += edge_y * more_height / 2
        self._set_sides(self._width + more_width, self._height + more_height)

    def _centre_of(self, box: Box) -> Point:
        """The object's centre, given that `box` is as much of it as the frame shows."""
        (x, y), (width, height), (edge_x, edge_y) = centre(box), sides(box), edges_touched(box)
        return x + edge_x * (self._width - width) / 2, y + edge_y * (self._height - height) / 2

    def _set_sides(self, width: float, height: float) -> None:
        self._scale.value, self._shape = math.log(width * height) / 2, math.log(width / height)
        self._resize()

    def _resize(self) -> None:
        scale, stretch = math.exp(self._scale.value), math.exp(self._shape / 2)
        self._width, self._height = scale * stretch, scale / stretch
        side = scale * math.sqrt(self._aspect)
        self.size = side / self._aspect, side  # one size, as fractions of the frame's width and height

    def _place(self) -> None:
        self._resize()
        x, y, dx, dy = self._x.value, self._y.value, self._width / 2, self._height / 2
        box = x - dx, y - dy, x + dx, y + dy
        self.box = box if dx < x < 1 - dx and dy < y < 1 - dy else clip_box(box)
