"""`scripts/test-page` runs this flow by touch too, and in Firefox, and a longer one for teaching."""

import pytest

from tests.web import flows


@pytest.mark.slow
def test_shapes_are_saved_and_events_looked_back_on_with_a_mouse(tmp_path, colour_model, open_page):
    flows.save_and_look_back("desktop", tmp_path, colour_model, open_page)
