"""Units are the same however archives spell them."""

import numpy as np
import pytest

import fastshard as fs
from declaring import cube, save


def opened(spellings):
    values = np.ones((1, 2, 2), "f4")
    return fs.Dataset([save(cube(values, units=each), n, "netcdf3") for n, each in enumerate(spellings)])


@pytest.mark.parametrize(
    "spellings",
    [
        ("W m-2", "W/m²", "W m⁻²", "Wm-2", "watts/meter^2", "J m**-2 s**-1"),
        ("m s-1", "ms-1", "M/S"),
        ("1", "(0 - 1)", "~", "kg/kg"),
        ("m**2 s**-2", "J kg-1"),
        ("hPa", "mb", "mbar", "100 Pa", "100 N m-2"),
        ("dBZ", "dBz"),
        ("ug/m3", "µg m-3", "micrograms per m3", "1e-9 kg m-3"),
        ("m", "m of water equivalent", "unknown"),
        ("degC", "C", "° C", "Deg. C"),
        ("km", "Km", "kilometres"),
        ("knots", "kt"),
    ],
)
def test_alike(spellings):
    assert len(opened(spellings)) == len(spellings)


@pytest.mark.parametrize(
    "spellings",
    [
        ("g/kg", "kg/kg"),
        ("Mg/ha", "mg/ha"),
        ("J m-2", "W m-2"),
        ("mm/h", "mm/day"),
        ("0.1 mm", "mm"),
        ("ms", "m s"),
        ("%", "1"),
        ("dB", "dBZ"),
        ("K", "C"),
    ],
)
def test_different(spellings):
    with pytest.raises(fs.FormatError, match="has the units"):
        opened(spellings)
