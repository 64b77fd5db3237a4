"""A drawn street. Only its car, walker and van are strongly coloured, as the self-test detector needs."""

import math
import random

from PIL import Image

from screenshots.drawing import DARK, FINE, GLASS, LAMP, Pen, fir

SIZE = (1280, 640)
FRAMES = 120
LABELS = ("car", "person", "van")  # for red, green and blue
RED, GREEN, BLUE = "#e2483d", "#19b04b", "#2f62e6"


def frames():
    backdrop = _backdrop()
    for index in range(FRAMES):
        image, progress = backdrop.copy(), index / FRAMES
        _walker(Pen(image, -40 + 1360 * progress, 470), math.sin(index * 0.7))
        _van(Pen(image, 1300 - 1700 * ((progress + 0.12) % 1), 545))
        _car(Pen(image, -300 + 1900 * ((progress + 0.02) % 1), 622))
        yield image.reduce(FINE)


def _backdrop():
    fade = (
        Image.linear_gradient("L").resize((SIZE[0] * FINE, SIZE[1] * FINE)).point(lambda v: min(2 * v, 255))
    )
    image = Image.composite(
        Image.new("RGB", fade.size, "#f0cdb0"), Image.new("RGB", fade.size, "#4d6488"), fade
    )
    pen = Pen(image)
    pen.disc("#fdf0d5", 330, 235, 44)
    for colour, level, phase in (("#9a9cb0", 255, 0.4), ("#6f8194", 295, 2.6), ("#4c6a6c", 345, 4.4)):
        ridge = [
            (x, level + 24 * math.sin(x / 190 + phase) + 7 * math.sin(x / 67)) for x in range(0, 1281, 8)
        ]
        pen.polygon(colour, *(value for point in ridge for value in point), 1280, 640, 0, 640)
    pen.slab("#48675a", 0, 385, 1280, 450)
    chance = random.Random(4)
    for x in (40, 105, 180, 520, 590, 1130, 1215):
        fir(Pen(image, x, 396), chance.uniform(130, 210))
    for x in (*range(6, 690, 22), *range(1050, 1280, 22)):
        pen.slab("#aeb4b3", x, 392, x + 8, 436, radius=3)
    _house(Pen(image, 870, 410))
    pen.polygon("#8f9296", 835, 410, 905, 410, 950, 446, 790, 446)
    pen.slab("#7d838c", 0, 444, 1280, 488)
    pen.slab("#a4a8ad", 0, 484, 1280, 491)
    pen.slab("#3a414e", 0, 491, 1280, 640)
    for x in range(20, 1280, 140):
        pen.slab("#9ba0a6", x, 564, x + 70, 569, radius=2)
    return image


def _house(pen):
    pen.slab("#4a4655", 80, -262, 108, -200)
    pen.slab("#d9d0c4", -160, -160, 160, 0)
    pen.polygon("#363a4b", -185, -152, 185, -152, 130, -236, -130, -236)
    pen.slab("#4b5a68", -28, -112, 28, 0, radius=4)
    pen.disc(LAMP, 16, -54, 3)
    for x in (-126, 62):
        pen.slab("#4b5a68", x - 4, -118, x + 68, -46, radius=3)
        for left, top in ((0, -114), (34, -114), (0, -80), (34, -80)):
            pen.slab(LAMP, x + left, top, x + left + 30, top + 30)


def _walker(pen, stride):
    pen.disc(GREEN, 2, -112, 12)
    pen.limb(GREEN, 22, 1, -86, 0, -54)
    for swing in (stride, -stride):
        pen.limb(GREEN, 12, 0, -52, 20 * swing, -6)
        pen.limb(GREEN, 9, 1, -88, 24 * swing, -54)


def _car(pen):
    pen.polygon(RED, 26, -48, 58, -82, 138, -82, 176, -48)
    pen.slab(RED, 0, -54, 220, -12, radius=15)
    pen.polygon(GLASS, 44, -54, 63, -75, 96, -75, 96, -54)
    pen.polygon(GLASS, 103, -54, 103, -75, 135, -75, 158, -54)
    pen.slab(LAMP, 204, -44, 217, -35, radius=4)
    _wheels(pen, 48, 172)


def _van(pen):
    pen.polygon(BLUE, 8, -54, 42, -102, 80, -102, 80, -54)
    pen.slab(BLUE, 44, -102, 232, -12, radius=9)
    pen.slab(BLUE, 0, -60, 100, -12, radius=12)
    pen.polygon(GLASS, 24, -62, 47, -93, 82, -93, 82, -62)
    pen.slab(LAMP, 3, -47, 15, -38, radius=4)
    _wheels(pen, 48, 186)


def _wheels(pen, *axles):
    for x in axles:
        pen.disc(DARK, x, -14, 18)
        pen.disc(GLASS, x, -14, 7)
