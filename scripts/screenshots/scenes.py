"""The drawn scenes of the guides. Each fits the zone or line of its guide's config."""

import math

from PIL import Image, ImageFilter

from screenshots.drawing import DARK, FINE, GLASS, LAMP, Pen, fir

WIDTH, HEIGHT = 1280, 720
SKIN, GRASS, WOOD = "#d9a583", "#6f9463", "#8a6444"


def driveway():
    """A parked car, and a visitor who walks past it."""
    backdrop, pen = _sheet(GRASS)
    pen.slab("#4a505c", 0, 0, WIDTH, 70)
    pen.slab("#a4a8ad", 0, 66, WIDTH, 92)
    pen.polygon("#a9a59e", 1010, 92, WIDTH, 92, WIDTH, HEIGHT, 570, HEIGHT)
    pen.polygon("#bdb8ae", 0, 560, 720, 560, 660, 640, 0, 640)
    for x in range(8, 990, 26):
        pen.slab("#e6e4dc", x, 70, x + 12, 135, radius=4)
    for x, y, height in ((110, 330, 260), (270, 270, 200), (640, 250, 170)):
        fir(Pen(backdrop, x, y), height)
    _parked_car(Pen(backdrop, 1080, 480, 1.7))
    for index in range(70):
        image = backdrop.copy()
        _person(Pen(image, -80 + 21 * index, 620, 1.6), index, "#8e3b46")
        yield image.reduce(FINE)


def shop_door():
    """The street on the left and the shop on the right. Two customers come in, and one goes out."""
    backdrop, pen = _sheet("#b9cfdd")
    for x, top, colour in ((0, 150, "#97a6b8"), (190, 70, "#8897ab"), (400, 200, "#a3b0bf")):
        pen.slab(colour, x, top, x + 200, 520)
    pen.slab("#8f949b", 0, 520, 640, HEIGHT)
    pen.slab("#eee3d0", 640, 0, WIDTH, 520)
    pen.slab("#c4a580", 640, 520, WIDTH, HEIGHT)
    goods = ("#c9705a", "#e0b45c", "#7fa07a", "#7c93b8")
    for row, y in enumerate((200, 310, 420)):
        pen.slab(WOOD, 800, y, 1240, y + 12)
        for column, x in enumerate(range(812, 1220, 52)):
            pen.slab(goods[(row + column * 3) % 4], x, y - 40 - 9 * (column % 3), x + 40, y, radius=4)
    pen.slab("#6b5a52", 605, 0, 675, 130)
    pen.slab("#4b5a68", 605, 120, 675, 530)
    pen.slab(GLASS, 615, 132, 665, 518)
    pen.polygon("#5d5750", 590, 540, 690, 540, 730, 700, 550, 700)
    walks = ((0, 1, "#2d4f86"), (35, 1, "#8e3b46"), (110, -1, "#3f6b55"))
    for index in range(190):
        image = backdrop.copy()
        for start, way, coat in walks:
            _person(Pen(image, 640 + way * (19 * (index - start) - 740), 650, 2.2), index, coat)
        yield image.reduce(FINE)


def bird_feeder():
    """An empty table, and then a red bird on it."""
    backdrop, pen = _sheet("#b7cba6")
    for number in range(26):
        shade = ("#a9c199", "#c3d4b2", "#9db88e")[number % 3]
        pen.disc(shade, number * 211 % WIDTH, number * 137 % HEIGHT, 70 + number * 17 % 60)
    backdrop = backdrop.filter(ImageFilter.GaussianBlur(30))
    pen = Pen(backdrop)
    pen.slab("#6f4f36", 610, 580, 670, HEIGHT)
    pen.slab(WOOD, 280, 556, 1000, 600, radius=8)
    for number in range(60):
        pen.disc(("#e6d3a3", "#4a3c30")[number % 3 == 0], 300 + number * 97 % 680, 553 - number % 3 * 2, 5)
    visited = backdrop.copy()
    _bird(Pen(visited, 640, 556, 1.5))
    return [backdrop.reduce(FINE)] * 10 + [visited.filter(ImageFilter.GaussianBlur(3)).reduce(FINE)] * 60


def garage_door(state, light=1.0):
    """The door is "open" or "closed"."""
    image, pen = _sheet("#b9cfdd")
    pen.slab(GRASS, 0, 520, WIDTH, HEIGHT)
    for x, height in ((110, 380), (1170, 330)):
        fir(Pen(image, x, 550), height)
    pen.slab("#d9d0c4", 280, 190, 1000, 580)
    pen.polygon("#464a5b", 230, 200, 1050, 200, 640, 30)
    pen.polygon("#a9a59e", 370, 580, 910, 580, 1030, HEIGHT, 250, HEIGHT)
    pen.disc(LAMP, 640, 226, 13)
    pen.slab(DARK, 370, 256, 910, 580)
    pen.slab("#4b505a", 380, 520, 900, 580)
    for y in (370, 430):
        pen.slab(WOOD, 420, y, 640, y + 8)
        for x in (435, 500, 575):
            pen.slab("#6a7079", x, y - 34, x + 44, y)
    for y in range(262, 580 if state == "closed" else 290, 40):
        pen.slab("#aab0b5", 376, y, 904, y + 38)
        pen.slab("#eceeed", 376, y, 904, y + 34)
    return image.reduce(FINE).point(lambda value: value * light)


def _sheet(colour):
    image = Image.new("RGB", (WIDTH * FINE, HEIGHT * FINE), colour)
    return image, Pen(image)


def _parked_car(pen):
    """Seen from the front."""
    paint, shade = "#2f5c9e", "#21406e"
    pen.oval("#6d6a66", -112, -20, 112, 12)
    for side in (-1, 1):
        pen.slab("#15181d", side * 76 - 15, -40, side * 76 + 15, 0, radius=7)
        pen.oval(shade, side * 97 - 12, -114, side * 97 + 12, -99)
    pen.polygon(paint, -88, -96, -64, -154, -40, -160, 40, -160, 64, -154, 88, -96)
    pen.polygon("#27323d", -76, -104, -58, -149, 58, -149, 76, -104)
    pen.polygon("#4d5f70", -52, -104, -20, -149, 14, -149, -18, -104)
    pen.slab(shade, -96, -70, 96, -18, radius=12)
    pen.slab(paint, -95, -102, 95, -44, radius=22)
    pen.slab("#15181d", -42, -74, 42, -54, radius=8)
    pen.slab("#22262c", -62, -39, 62, -24, radius=6)
    pen.slab("#f4f4f0", -22, -47, 22, -34, radius=2)
    pen.disc(paint, 0, -64, 6)
    for side in (-1, 1):
        pen.oval("#3a414b", side * 69 - 22, -82, side * 69 + 22, -60)
        pen.oval("#fbfbf2", side * 69 - 18, -79, side * 69 + 18, -63)
        pen.limb(shade, 2, side * 58, -100, side * 44, -78)


def _person(pen, step, coat):
    stride = 0.6 + 0.4 * math.sin(step * 0.7)
    for side, trousers in ((-1, "#2a3040"), (1, "#38415a")):
        foot = side * (6 + 14 * stride)
        pen.limb(trousers, 16, side * 7, -84, foot * 0.8, -46)
        pen.limb(trousers, 13, foot * 0.8, -46, foot, -9)
        pen.slab(DARK, foot - 8, -8, foot + 11, 0, radius=4)
        pen.limb(SKIN, 8, side * 25, -100, side * 26, -80)
        pen.limb(coat, 11, side * 18, -136, side * 25, -94)
    pen.limb(SKIN, 9, 0, -152, 0, -140)
    pen.slab(coat, -18, -144, 18, -78, radius=8)
    pen.oval("#3b2a22", -12, -176, 12, -152)
    pen.oval(SKIN, -10, -169, 10, -146)
    for x in (-4, 4):
        pen.disc(DARK, x, -160, 1.2)


def _bird(pen):
    red, shade = "#d22b26", "#9c2422"
    for x in (-8, 14):
        pen.limb("#7a5a4a", 4, x - 6, -44, x, -3)
        pen.limb("#7a5a4a", 3, x - 10, -1, x + 13, -1)
    pen.polygon(shade, -40, -85, -165, -30, -152, -12, -25, -50)
    pen.limb(red, 84, -8, -78, 20, -104)
    pen.polygon(red, -30, -114, 14, -166, 30, -90, -78, -52)
    pen.disc(red, 40, -152, 31)
    pen.polygon(red, 12, -160, 6, -208, 58, -176)
    pen.polygon(shade, 14, -122, -22, -118, -88, -50, -10, -68, 16, -96)
    for feather in range(4):
        pen.limb("#6f1d1e", 2, -16 + 8 * feather, -104 + 5 * feather, -70 + 13 * feather, -60 - 2 * feather)
    pen.polygon("#1c1617", 44, -163, 68, -166, 70, -134, 58, -116, 48, -138)
    pen.polygon("#ee7a45", 64, -162, 90, -146, 62, -136, 58, -148)
    pen.disc("#e8dcd8", 51, -158, 1.5)
