"""The names of the two signature schemes, for code that must not load what signs."""

from typing import Final, Literal

Scheme = Literal["rfc9421", "draft-cavage-http-signatures-12"]
RFC_9421: Final = "rfc9421"
CAVAGE: Final = "draft-cavage-http-signatures-12"
SCHEMES: tuple[Scheme, Scheme] = (RFC_9421, CAVAGE)
