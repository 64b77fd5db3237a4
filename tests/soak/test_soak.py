import pytest

from tests.soak.rig import Rig
from tests.soak.run import soak


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_nothing_is_lost_to_any_kind_of_fault(tmp_path):
    with Rig(tmp_path, seed=16, people=False) as rig:
        try:
            findings = soak(rig, seconds=70, seed=16, longest_hold=6)
        finally:
            print(rig.daemon.log)
    print(findings.figures)
    assert findings.failures == []
    assert findings.figures["tracks ended"].keys() >= {"gone", "reloaded"}
