"""The order of candidates, from their records alone."""

from hypothesis import given
from hypothesis import strategies as st

from edgesight.backends.registry import fixed_backends
from edgesight.inference.benchmark import BenchmarkRecord
from edgesight.inference.candidate import Candidate
from edgesight.inference.ranking import Evidence, rank

BACKENDS = {backend.name: backend for backend in fixed_backends()}
AUTO = ["auto"]


def known(backend, seconds=0.0, cpu_seconds=None, *, rewrite=None, **record):
    candidate = Candidate(backend=backend, traits=BACKENDS[backend], model=None, specs=(), rewrite=rewrite)
    times = {"seconds": seconds, "cpu_seconds": seconds if cpu_seconds is None else cpu_seconds}
    return Evidence(
        candidate, BenchmarkRecord(**{"ops_claimed": 1} | times | record) if seconds or record else None
    )


def order(listed, *evidence):
    return [each.label for each in rank(evidence, listed).usable]


def test_the_cpu_that_an_accelerator_frees_counts():
    assert order(AUTO, known("xnnpack", 10), known("edgetpu", 15, 1)) == ["edgetpu", "xnnpack"]
    assert order(AUTO, known("xnnpack", 10), known("edgetpu", 40, 1)) == ["xnnpack", "edgetpu"]
    assert order(AUTO, known("npu", 9.8), known("xnnpack", 10)) == ["xnnpack", "npu"]


def test_auto_uses_only_a_fallback_untimed():
    assert order(AUTO, known("numpy"), known("gpu"), known("xnnpack", 10)) == ["xnnpack", "numpy"]


def test_an_emulated_device_is_used_only_where_it_is_listed():
    evidence = known("npu", 1, emulated=True), known("xnnpack", 10)
    assert rank(evidence, AUTO).rejected == {"npu": "it is emulated in software"}
    assert order(["npu", "xnnpack"], *evidence) == ["npu", "xnnpack"]


def test_a_list_keeps_its_last_backend_and_a_coral_despite_an_objection():
    evidence = [known(name, 1, difference="another class") for name in ("gpu", "edgetpu", "npu")]
    ranking = rank(evidence, ["gpu", "edgetpu", "npu"])
    assert [each.label for each in ranking.usable] == list(ranking.kept_despite) == ["edgetpu", "npu"]
    assert order(AUTO, *evidence) == []


def test_a_rewrite_comes_just_before_its_original_if_it_is_faster():
    others, listed = (known("gpu"), known("xnnpack", 10)), ["gpu", "xnnpack"]
    assert order(listed, *others, known("xnnpack", 5, rewrite="copy")) == [
        "gpu",
        "xnnpack (rewritten)",
        "xnnpack",
    ]
    assert order(listed, *others, known("xnnpack", 9.5, rewrite="copy")) == listed


@given(
    st.permutations(["gpu", "npu", "xnnpack", "builtin"]),
    st.lists(st.floats(0.001, 9), min_size=4, max_size=4),
)
def test_times_never_change_the_order_of_a_list(listed, times):
    assert order(listed, *map(known, sorted(listed), times)) == listed
