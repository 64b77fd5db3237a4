"""For `scripts/test-page`: the main flows in the system's Firefox."""

import pytest

from tests.alerts.test_visits import test_six_people_give_six_of_everything  # noqa: F401
from tests.support.browser import firefox
from tests.web import flows
from tests.web.test_app import test_settings_are_changed_and_restored  # noqa: F401
from tests.web.test_page import (  # noqa: F401
    porch,
    test_each_step_of_drawing_is_undone_and_redone,
    test_every_task_the_motion_layer_and_trouble_are_shown,
)
from tests.web.test_watching import (  # noqa: F401
    test_clicks_add_and_subtract_on_the_frame_that_each_viewer_holds,
    test_health_goes_on_updating_under_a_selection,
)


@pytest.fixture(scope="module")
def browser():
    with firefox() as browser:
        yield browser


def test_saving(tmp_path, colour_model, open_page):
    flows.save_and_look_back("desktop", tmp_path, colour_model, open_page)


def test_teaching(tmp_path, colour_model, base_model, open_page):
    flows.teach("desktop", tmp_path, colour_model, open_page)
