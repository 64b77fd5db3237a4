"""Takes the pictures in the docs: the real daemon and a real browser, on drawn scenes."""
