"""The settings of a method that trains on pairs."""

from pcam.methods.base import MethodSettings
from pcam.pairing import PairingSettings


class PairedSettings(MethodSettings):
    """With these, a method inherits the `pairing` section, and is given its first pairs."""

    pairing: PairingSettings = PairingSettings()

    @property
    def wants_teachers(self) -> bool:
        return self.pairing.with_teachers
