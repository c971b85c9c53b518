"""What the tests of the flight recorder share."""

import opscope
from support import load_quietly

MIB = 1 << 20


def ballast(size):
    """A range that fills the ring, so that it wraps with few events for the test to go through."""
    return opscope.record_function("ballast", "x" * size)


def facts_of(folder):
    return load_quietly(folder).metadata["flight_recorder"]
