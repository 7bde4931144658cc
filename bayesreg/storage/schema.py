"""The type of every key in a saved file. The model's own constructor checks its arguments."""

from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

Level = bool | int | float | str


class SavedGroup(TypedDict):
    levels: list[Level | list[Level]]
    shift: np.ndarray
    rows: np.ndarray
    within: np.ndarray
    moments: list[tuple[int, float, float]]


class SavedCells(TypedDict):
    levels: np.ndarray
    products: np.ndarray


class SavedUnits(TypedDict):
    means: np.ndarray
    sds: np.ndarray


class SavedSummary(TypedDict):
    # Counted weights, as in scikit-learn, can make n fractional.
    n: int | float
    dropped: int
    log_weight_sum: float
    shift: np.ndarray
    factor: np.ndarray
    total: float
    mean: np.ndarray
    from_cross_products: bool
    response: tuple[int, float, float] | None
    groups: list[SavedGroup]
    cells: list[SavedCells]


class SavedState(TypedDict, total=False):
    center: float
    sd: float
    centers: list[float]
    norms: list[float]
    knots: list[float]
    constraints: list[list[float]] | None
    bends: list[list[float]]
    line: tuple[list[float], list[float]]
    has_room: bool
    unit: float
    origin: float
    slack: float


class SavedFormulaBasis(TypedDict):
    text: str
    intercept: bool
    others: list[str] | None
    inputs: list[str] | None
    noise: tuple[Literal["weights", "noise_sd"], str] | None
    pi_is_column: bool
    kinds: dict[str, Literal["number", "date", "text", "truth"]]
    levels: dict[str, list[Level]]
    states: dict[str, SavedState]
    noise_is_expression: NotRequired[bool]
    sigma_formula: NotRequired[str | None]
    series: NotRequired[list[str] | None]
    per: NotRequired[list[str]]
    family: NotRequired[str]
    trials: NotRequired[int | str | None]
    censored: NotRequired[tuple[float | str | None, float | str | None] | None]
    outcomes: NotRequired[list[Level] | None]
    trials_is_expression: NotRequired[bool]


class SavedArrayBasis(TypedDict):
    names: list[str]
    response: str
    outcomes: NotRequired[list[Level] | None]


class SavedNoiseUnits(SavedUnits):
    ranges: np.ndarray


class SavedTimeUnits(TypedDict):
    step: float
    is_regular: bool


class SavedLastRows(TypedDict):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None
    noise_columns: np.ndarray | None
    times: np.ndarray
    series: list[Level | list[Level]]
    groups: list[dict[str, np.ndarray]]


class SavedTable(TypedDict):
    back: np.ndarray
    places: np.ndarray
    shapes: np.ndarray
    products: dict[str, np.ndarray]
    cost: float
    n_free_series: int


class SavedPoints(TypedDict):
    theta: dict[str, dict[str, Any]]
    weights: np.ndarray
    printed: dict[str, np.ndarray]
    printed_weights: np.ndarray
    log_normaliser: float
    error: float
    notes: list[str]


class SavedFinished(TypedDict):
    table: SavedTable
    chosen: dict[str, float]
    notes: list[str]
    points: SavedPoints | None


class SavedLinear(TypedDict):
    refined: tuple[np.ndarray, float, float] | None
    finished: NotRequired[SavedFinished | None]


class SavedLaplace(TypedDict):
    summary: SavedSummary
    theta: np.ndarray
    widths: np.ndarray
    error: float
    log_normaliser: float
    notes: list[str]


class SavedImportance(TypedDict):
    values: np.ndarray
    weights: np.ndarray
    log_normaliser: float
    df: float
    error: float
    notes: list[str]


class SavedNuts(TypedDict):
    values: np.ndarray
    statistics: dict[str, np.ndarray]
    diagnostics: tuple[float, str, float, str, int]


class SavedScaledPrior(TypedDict):
    columns: np.ndarray
    loads: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


class SavedFit(TypedDict):
    model: dict[str, Any]
    basis: dict[str, Any]
    summary: SavedSummary
    response_sd: float
    column_units: list[SavedUnits]
    noise_units: NotRequired[SavedNoiseUnits | None]
    time_units: NotRequired[SavedTimeUnits | None]
    response_size: NotRequired[float]
    weak_priors: NotRequired[dict[str, dict[str, Any]]]
    scaled_prior: NotRequired[SavedScaledPrior | None]
    notes: NotRequired[list[str]]
    ranges: NotRequired[dict[str, tuple[float, float]]]
    last_rows: NotRequired[SavedLastRows | None]
    digest: NotRequired[list[float]]
    set_aside: NotRequired[list[str]]
    route: dict[str, Any]


_BASES = {"formula": SavedFormulaBasis, "arrays": SavedArrayBasis}
_ROUTES = {"linear": SavedLinear, "laplace": SavedLaplace, "importance": SavedImportance, "nuts": SavedNuts}


def require_types(content: dict[str, Any]) -> None:
    """Raise a ValueError that names the first key that is absent or of the wrong type."""
    import msgspec

    msgspec.convert(content, SavedFit)
    for key, kinds in (("basis", _BASES), ("route", _ROUTES)):
        kind = content[key].get("type")
        if not isinstance(kind, str) or kind not in kinds:
            raise ValueError(f"its {key} has the unknown type {kind!r}")
        msgspec.convert(content[key], kinds[kind])


def require_shapes(**arrays: tuple[np.ndarray, tuple[int, ...]]) -> None:
    """Each argument is an array and the shape that the rest of the file implies for it."""
    for name, (array, shape) in arrays.items():
        if array.shape != shape:
            raise ValueError(f"{name} has the shape {array.shape}, and should have {shape}")
