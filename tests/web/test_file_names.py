"""Names that aren't UTF-8, in what an earlier release saved."""

from edgesight.web.history import FILE_NAME, FIRST_LINE, RecentEvents


def test_a_saved_event_with_a_lone_surrogate_is_listed(tmp_path):
    line = rb'{"serial":1,"camera":"trail","type":"start","label":"cat","time":1,"source":"\udce9.jpg"}'
    (tmp_path / FILE_NAME).write_bytes(FIRST_LINE + b"\n" + line + b"\n")
    events = RecentEvents()
    events.keep_in(tmp_path)
    events.keep_in(None)
    assert [event["source"] for event in events.described(None, None, 9, {})["events"]] == ["\\xe9.jpg"]
