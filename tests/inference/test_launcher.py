"""The rules of back-off and deadlines, with no processes."""

from types import SimpleNamespace

import pytest

from edgesight.config.schema import ModelConfig
from edgesight.inference import launcher as rules
from edgesight.inference.launcher import CircuitBreaker, inference_timeout
from edgesight.plumbing.isolation import WorkerFailed

CRASH = WorkerFailed("it died")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(rules, "time", clock)
    return clock


def waits_after_lives(clock, lives):
    """The wait after each loss, for workers that start when they may and last these many seconds."""
    breaker, waits = CircuitBreaker(), []
    for age in lives:
        breaker.record_start()
        clock.now += age
        breaker.record_crash(CRASH, age=age, answered=True)
        waits.append(breaker.wait_left())
        clock.now += waits[-1]
    return waits


def test_an_underpowered_device_rests_ever_longer(clock):
    assert waits_after_lives(clock, [5] * 10) == [0, 0, 10, 20, 40, 80, 160, 320, 600, 600]


def test_rare_failures_never_move_a_model(clock):
    assert waits_after_lives(clock, [300] * 5) == [0] * 5


def test_a_long_life_clears_the_record(clock):
    assert waits_after_lives(clock, [5, 5, 5, 5, 3600, 5, 5]) == [0, 0, 10, 20, 0, 0, 10]


def test_failed_starts_back_off_but_less_when_nothing_else_works(clock):
    breaker, waits = CircuitBreaker(), []
    for _ in range(10):
        breaker.record_failed_start(CRASH)
        waits.append(breaker.wait)
    assert waits == [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert breaker.wait_left(urgent=True) == 15


@pytest.mark.parametrize(
    ("configured", "first_seconds", "deadline"), [(None, 0.02, 10), (None, 40, 400), (3, 40, 3)]
)
def test_the_default_deadline_allows_for_a_slow_backend(configured, first_seconds, deadline):
    assert inference_timeout(ModelConfig(deadline=configured), first_seconds) == deadline
