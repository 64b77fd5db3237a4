"""One line on why a model runs where it does, or why it runs nowhere."""

from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.inference.candidate import Candidate, Need
from edgesight.inference.offers import missing_cpu_twin
from edgesight.inference.ranking import Ranking
from edgesight.inference.starter import Starter
from edgesight.inference.verdicts import Verdicts
from edgesight.models.model import SSD_OP


def problems(
    need: Need, ranking: Ranking, starter: Starter, chosen: Candidate | None = None
) -> dict[str, str]:
    """By label, whatever a user would expect to work and doesn't. What ranks below `chosen` isn't retried."""
    in_reserve = ranking.below(chosen)
    found = {each.backend: each.reason for each in ranking.absent if each.notable or not need.auto}
    for candidate in ranking.present:
        failures = [starter.setbacks.failure(launch) for launch in candidate.launches]
        if candidate not in in_reserve and (failed := [failure for failure in failures if failure]):
            share = "" if all(failures) else f"{len(failed)} of its {len(failures)} workers failed: "
            found[candidate.label] = f"{share}{failed[0]}"
    return found | ranking.objections


def is_worrying(need: Need, chosen: Candidate, ranking: Ranking, starter: Starter) -> bool:
    """Whether something that the user chose or plugged in is out of use. What `auto` merely tried isn't."""
    wanted = {"edgetpu", *need.settings.backends, *need.config.plugins}
    return bool(ranking.doubts or wanted & problems(need, ranking, starter, chosen).keys())


def why_chosen(need: Need, chosen: Candidate, ranking: Ranking, starter: Starter, verdicts: Verdicts) -> str:
    found = problems(need, ranking, starter, chosen)
    working = [each for each in ranking.usable if each == chosen or each.label not in found]
    timed = [(each.label, verdicts.get(each)) for each in working]
    times = [
        f"{label} {verdict.seconds * 1000:.1f} ms" for label, verdict in timed if verdict and verdict.seconds
    ]
    if need.auto and not verdicts.get(chosen):
        lead = "no Python runtime works here"
    elif need.auto:
        lead = f"the best measured ({', '.join(times)})"
    else:
        lead = "the first in its list that works" if found else "as listed"
    if doubt := ranking.doubts.get(chosen.label):
        lead += f", though {doubt}"
    return "; ".join([lead, *_grouped(found)])


def why_none(need: Need, ranking: Ranking, starter: Starter) -> EdgesightError:
    """An InputError if the model is at fault, so that no wait can help."""
    path = need.twins.either.path
    if need.twins.cpu is None and not (need.auto or {"edgetpu", "remote"} & set(need.settings.backends)):
        return InputError(missing_cpu_twin(need))
    on_cpu = [starter.failure(each) for each in ranking.present if each.is_plain]
    if (
        on_cpu
        and all(each and each.bad_input for each in on_cpu)
        and not _plugin_may_help(need, ranking, starter)
    ):
        return InputError(f"{path}: the runtime can't run this model: {on_cpu[-1]}")
    found = problems(need, ranking, starter)
    if need.twins.cpu is None and need.auto:
        found |= {each.backend: each.reason for each in ranking.absent if each.backend == "edgetpu"}
        found["the CPU"] = missing_cpu_twin(need)
    return Unavailable(f"no backend can run {path.name}: {'; '.join(_grouped(found))}")


def _plugin_may_help(need: Need, ranking: Ranking, starter: Starter) -> bool:
    """A model that was converted for an NPU has an op that only its plugin knows, once its device is up."""
    plugins = [each for each in ranking.present if each.backend in need.config.plugins]
    waiting = any("custom op" not in str(starter.failure(each)) for each in plugins)
    return waiting and bool(need.twins.either.custom_ops - {SSD_OP})


def _grouped(found: dict[str, str]) -> list[str]:
    labels: dict[str, list[str]] = {}
    for label, cause in found.items():
        labels.setdefault(cause, []).append(label)
    return [f"{', '.join(names)}: {cause}" for cause, names in labels.items()]
