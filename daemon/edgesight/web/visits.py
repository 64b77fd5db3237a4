"""The routes of Visits: a day of the history, and its CSV."""

import io
import time
from datetime import date

from falcon import Request, Response

from edgesight.errors import InputError
from edgesight.history.file import day_around, start_of
from edgesight.history.reading import Visit, reading, write_csv
from edgesight.web.daemon_view import DaemonView

PAGE_VISITS, MAX_VISITS = 30, 5000


class Visits:
    """Serves the history by day and hour, in the board's time zone."""

    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon

    def on_get(self, req: Request, resp: Response) -> None:
        start, end = _day(req)
        camera, zone, label = (req.get_param(key) or None for key in ("camera", "zone", "label"))
        count = req.get_param_as_int("count", min_value=1, max_value=MAX_VISITS) or PAGE_VISITS

        def is_wanted(visit: Visit) -> bool:
            zones = {step.get("zone") for step in visit["steps"]}
            return label in (None, visit["label"]) and (zone is None or zone in zones)

        with reading(self._daemon.state.history.path) as history:
            visits = history.visits(count + 1, start, end, camera, is_wanted)
            totals = [each for each in history.totals("hour", start, end) if camera in (None, each.camera)]
        hours = []
        for hour in range(start, end, 3600):
            own = [each for each in totals if each.start == hour]
            counted = [each for each in own if label in (None, each.label)]
            shares = list({each.camera: each.watched for each in own}.values())
            passed = min((time.time() - hour) / 3600, 1)  # the share of the hour that is over
            arrivals = ("zone", zone) if zone else ("visits", "")
            hours.append(
                {
                    "name": time.strftime("%H", time.localtime(hour)),
                    "visits": sum(each.count for each in counted if (each.kind, each.name) == arrivals),
                    "crossings": sum(each.count for each in counted if each.kind == "line"),
                    "watched": min(min(shares, default=0) / passed, 1) if passed > 0 else None,
                }
            )
        labels = {each.label for each in totals if each.label} | {each["label"] for each in visits}
        resp.media = {
            "day": date.fromtimestamp(start).isoformat(),
            "visits": [
                each | {"clock": time.strftime("%H:%M:%S", time.localtime(each["start"]))}
                for each in visits[:count]
            ],
            "has_more": len(visits) > count,
            "hours": hours,
            "labels": sorted(labels),
        }

    def on_get_csv(self, req: Request, resp: Response) -> None:
        with reading(self._daemon.state.history.path) as history:
            span = _day(req) if req.get_param("day") else ()
            write_csv(history.totals("hour", *span), text := io.StringIO())
        resp.content_type, resp.downloadable_as = "text/csv; charset=utf-8", "edgesight-report.csv"
        resp.text = text.getvalue()


def _day(req: Request) -> tuple[int, int]:
    try:
        return day_around(start_of(date.fromisoformat(day)) if (day := req.get_param("day")) else time.time())
    except (ValueError, OverflowError):
        raise InputError("expected a day such as 2026-03-01") from None
