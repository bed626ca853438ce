"""What a Camtrap DP package says about itself, and how much it discloses of the positions."""

import math
from dataclasses import dataclass

COORDINATE_PRECISION = 0.1  # degrees
METERS_PER_DEGREE = 111_700  # of latitude, at most
LICENSE_URLS = {  # those that GBIF accepts
    "CC0-1.0": "https://creativecommons.org/publicdomain/zero/1.0/",
    "CC-BY-4.0": "https://creativecommons.org/licenses/by/4.0/",
    "CC-BY-NC-4.0": "https://creativecommons.org/licenses/by-nc/4.0/",
}


@dataclass(frozen=True)
class PackageMetadata:
    title: str
    description: str | None
    contributor: str
    sampling_design: str
    license: str
    exact_coordinates: bool

    def describe_coordinates(self) -> str:
        if self.exact_coordinates:
            return "Positions are exact."
        return f"Positions are rounded to {COORDINATE_PRECISION}\N{DEGREE SIGN}."

    def get_location_fields(self, latitude: float, longitude: float) -> dict[str, float]:
        """Return the position as it is published, in the columns of ``deployments.csv``."""
        if self.exact_coordinates:
            return {"latitude": latitude, "longitude": longitude}
        digits = round(-math.log10(COORDINATE_PRECISION))
        # Adding 0.0 turns -0.0 into 0.0, whose sign would tell the side of the equator.
        latitude, longitude = round(latitude, digits) + 0.0, round(longitude, digits) + 0.0
        half_side = METERS_PER_DEGREE * COORDINATE_PRECISION / 2
        radius = math.hypot(half_side, half_side * math.cos(math.radians(latitude)))
        return {
            "latitude": latitude,
            "longitude": longitude,
            "coordinateUncertainty": math.ceil(radius),
        }
