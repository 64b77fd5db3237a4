"""Takes the picture of the live page: the real daemon and a real browser, on a drawn scene."""
