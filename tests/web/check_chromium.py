"""For `scripts/test-page`: the flows on each device, and Outline with the real SAM and OWL-ViT."""

import pytest

from tests.web import flows
from tests.web.hands import DEVICES


def test_saving_by_touch(tmp_path, colour_model, open_page):
    flows.save_and_look_back("phone", tmp_path, colour_model, open_page)


@pytest.mark.parametrize("device", DEVICES)
def test_teaching(device, tmp_path, colour_model, base_model, open_page):
    flows.teach(device, tmp_path, colour_model, open_page)


@pytest.mark.timeout(900)
def test_outlining(tmp_path, colour_model, open_page):
    flows.outline(DEVICES, tmp_path, colour_model, open_page)


@pytest.mark.timeout(1800)
def test_words_and_following(tmp_path, colour_model, open_page):
    flows.ask_by_words_and_follow(DEVICES, tmp_path, colour_model, open_page)
