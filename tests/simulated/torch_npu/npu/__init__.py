from .mstx import mstx  # noqa: F401
