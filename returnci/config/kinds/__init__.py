"""The kinds of `model` in a config."""

from pkgutil import resolve_name

from returnci.config.kind import Kind

_CLASSES = (
    "finite:TableKind",
    "finite:TransitionMatrix",
    "continuous_time:Rates",
    "finite:Arrays",
    "environment:Gymnasium",
    "finite:PeakControl",
    "finite:RemoteEstimation",
    "finite:SkewedChain",
    "finite:LinearMdp",
    "linear_gaussian:LinearGaussian",
    "finite:FourRooms",
    "finite:Fitted",
    "recorded:LogKind",
    "recorded:Returns",
    "finite:Prism",
)
KINDS: list[type[Kind]] = [resolve_name(f"{__name__}.{name}") for name in _CLASSES]
