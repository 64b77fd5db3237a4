"""One line of `doctor`'s report."""

from dataclasses import dataclass

from edgesight.redaction import redact

# Every verdict, by how much it matters. docs/accelerators.md explains each.
VERDICTS = {
    "ok": ("ok",),
    "absent": ("no_device", "unavailable", "not_chosen", "on_request"),
    "warning": (
        "in_use", "usb2", "hot", "page_size", "wrong_pycoral", "no_twin", "software", "claims_nothing",
    ),
    "problem": (
        "no_library", "no_permission", "no_driver", "no_node", "no_libusb", "no_runtime",
        "library_mismatch", "numpy_mismatch", "wrong_answers", "failed",
    ),
}  # fmt: skip
STATUS = {verdict: status for status, verdicts in VERDICTS.items() for verdict in verdicts}


@dataclass(frozen=True)
class Check:
    name: str
    verdict: str
    detail: str
    fix: str | None = None

    @property
    def status(self) -> str:
        return STATUS[self.verdict]

    def shown(self) -> dict[str, str | None]:
        """With no secret left in it."""
        return {
            "name": redact(self.name),
            "status": self.status,
            "verdict": self.verdict,
            "detail": redact(self.detail),
            "fix": self.fix and redact(self.fix),
        }
