import pytest

from edgesight.values.stats import RateMeter, Totals


def test_rates_follow_the_recent_past_however_often_they_are_read():
    meter = RateMeter(began=0)
    for tenth in range(1, 601):
        seconds = tenth / 10
        frames = round(5 * seconds + 15 * max(seconds - 30, 0))
        rates = meter.read(Totals(seconds, frames, {"decode": frames * 0.002}))
    assert rates.fps == pytest.approx(20)
    assert rates.stage_ms == pytest.approx({"decode": 2})


def test_no_frames_is_no_rate():
    assert RateMeter(began=0).read(Totals(0, 0, {"decode": 0.1})) == (0, {"decode": 0})
