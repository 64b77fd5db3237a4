"""A pen, and the things that several scenes show."""

from PIL import ImageDraw

DARK, GLASS, LAMP = "#232a36", "#cfe0e8", "#ffdf9e"
FINE = 2  # drawn at this many times the size, for smooth edges


class Pen:
    """Draws in the scene's pixels, from an origin and enlarged by `scale`."""

    def __init__(self, image, x=0, y=0, scale=1):
        self._draw, self._origin, self._scale = ImageDraw.Draw(image), (x, y), scale

    def slab(self, colour, *corners, radius=0):
        self._draw.rounded_rectangle(self._place(corners), radius * self._scale * FINE, colour)

    def polygon(self, colour, *points):
        self._draw.polygon(self._place(points), colour)

    def disc(self, colour, x, y, radius):
        self.oval(colour, x - radius, y - radius, x + radius, y + radius)

    def oval(self, colour, *corners):
        self._draw.ellipse(self._place(corners), colour)

    def limb(self, colour, width, *ends):
        self._draw.line(self._place(ends), colour, round(width * self._scale * FINE))
        self.disc(colour, *ends[:2], width / 2)
        self.disc(colour, *ends[2:], width / 2)

    def _place(self, coordinates):
        return [FINE * (value * self._scale + self._origin[n % 2]) for n, value in enumerate(coordinates)]


def fir(pen, height):
    pen.slab(DARK, -4, -30, 4, 0)
    for tier, colour in enumerate(("#26423f", "#2c4c47", "#33574f")):
        half, base = height * (0.27 - 0.06 * tier), -height * (0.12 + 0.22 * tier)
        pen.polygon(colour, -half, base, half, base, 0, base - 0.46 * height)
