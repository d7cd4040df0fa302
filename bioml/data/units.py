"""Units of length, as files spell them."""

import math

_MICROMETRES = {
    1e-3: "nm nanometer",
    1.0: r"um µm μm \u00b5m micron microns micrometer micrometre",
    1e3: "mm millimeter millimetre",
    1e4: "cm centimeter",
    1e6: "m meter metre",
}
_BY_NAME = {name: size for size, names in _MICROMETRES.items() for name in names.split()}


def micrometres(unit: object) -> float:
    """How many make one `unit`; nan if it is no known length."""
    return _BY_NAME.get(str(unit).strip().lower(), math.nan)
