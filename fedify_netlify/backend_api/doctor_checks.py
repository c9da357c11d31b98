"""The three ways in which one of `doctor`'s checks can end."""

from dataclasses import dataclass

from fedify_netlify.core.wire import or_missing
from fedify_netlify.generated.models.doctor_report import DoctorCheck


@dataclass(frozen=True)
class Checking:
    name: str
    subject: str | None = None

    def ok(self, detail: str) -> DoctorCheck:
        return self._ended("ok", detail)

    def failed(self, cause: object, remedy: str) -> DoctorCheck:
        return self._ended("failed", cause, remedy)

    def not_checked(self, why: object) -> DoctorCheck:
        return self._ended("not-checked", why)

    def _ended(self, status: str, detail: object, remedy: str | None = None) -> DoctorCheck:
        members = {"subject": or_missing(self.subject), "remedy": or_missing(remedy)}
        said = str(detail).removesuffix(".")
        return DoctorCheck.from_wire(
            {"name": self.name, "status": status, "detail": said, **members}
        )
