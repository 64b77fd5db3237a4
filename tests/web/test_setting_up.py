"""Each flow once. `scripts/test-page` runs them on the other device too, and in Firefox."""

from tests.web import flows


def test_shapes_are_saved_and_events_looked_back_on_with_a_mouse(tmp_path, colour_model, open_page):
    flows.save_and_look_back("desktop", tmp_path, colour_model, open_page)


def test_a_state_is_taught_and_corrected_by_touch(tmp_path, colour_model, base_model, open_page):
    flows.teach("phone", tmp_path, colour_model, open_page)
