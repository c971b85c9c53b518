"""The collectors of device activity, and the choice between them."""

import os
from pathlib import Path

from ..._problems import warn_once
from ..accelerators import Accelerator
from ..options import Options
from . import kineto_bridge
from .ascend import AclCollector, MsptiCollector, TorchNpuCollector
from .base import Collector, CuptiCollector
from .kineto import KinetoCollector
from .kineto_json import KinetoJsonCollector

COLLECTORS: dict[str, type[Collector]] = {
    "kineto": KinetoJsonCollector,
    "torch_npu": TorchNpuCollector,
    "cupti": CuptiCollector,
    "mspti": MsptiCollector,
    "acl": AclCollector,
}
NAMES = ("auto", "vendor", "native", *COLLECTORS)


def create(options: Options, folder: Path) -> Collector:
    assert options.collector
    if options.collector == "kineto" and options.has_bridge:
        bridge = kineto_bridge.load()
        if isinstance(bridge, kineto_bridge.KinetoBridge):
            return KinetoCollector(options, folder, bridge)
        warn_once(f"Kineto's records go through its JSON, which is slow: {bridge}")
    return COLLECTORS[options.collector](options, folder)


def check_name(given: object) -> str:
    if not isinstance(given, str) or given.lower() not in NAMES:
        raise ValueError(f"the collector is one of {', '.join(NAMES)}, and not {given!r}")
    return given.lower()


def choose(asked: str, accelerator: Accelerator, has_ascend_config: bool) -> tuple[str, str]:
    """The collector's name, and the reason for it."""
    if asked == "auto" and (chosen := os.environ.get("OPSCOPE_COLLECTOR")):
        try:
            asked = check_name(chosen)
        except ValueError as error:
            warn_once(f"OPSCOPE_COLLECTOR is ignored: {error}")
    if asked in COLLECTORS:
        return asked, "it was asked for"
    is_ascend = accelerator.platform == "npu"
    vendors = "torch_npu" if is_ascend else "kineto"
    if asked != "native":
        return vendors, "the vendor's collector is the default"
    if is_ascend and has_ascend_config:
        return "acl", "a native collector was asked for, and only this one has levels and metrics"
    if is_ascend or accelerator.platform == "cuda":
        return "mspti" if is_ascend else "cupti", "a native collector was asked for"
    warn_once(f"there is no native collector for {accelerator.platform}, so Kineto collects")
    return vendors, f"there is no native collector for {accelerator.platform}"
