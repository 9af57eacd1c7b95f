"""From a meter export to tomorrow's load forecast and purchase bid."""

from typing import TYPE_CHECKING

from kilocast.lazy import lazy_names

if TYPE_CHECKING:
    from kilocast.alerts import Alert
    from kilocast.bidding.tariff import Tariff
    from kilocast.bidding.tariff_file import read_tariff
    from kilocast.classified import classify
    from kilocast.cleaned import Cleaned, clean
    from kilocast.cleaning.screening import Cleaning
    from kilocast.curves.classifier import CurveClassifier
    from kilocast.errors import InputError
    from kilocast.fleet.run import run_fleet
    from kilocast.forecaster import Forecaster, backtest
    from kilocast.forecasting.recipe import Net
    from kilocast.forecasting.schedule import DayAhead, Horizon
    from kilocast.onnx_export import export_onnx
    from kilocast.operation.imports import imports
    from kilocast.operation.morning import run
    from kilocast.operation.sent import record
    from kilocast.operation.status import status
    from kilocast.profiling import profiles
    from kilocast.readers.portfolio import read_portfolio
    from kilocast.reading import read
    from kilocast.results import Backtest, Forecast
    from kilocast.saving import load, save
    from kilocast.settlement import settle
    from kilocast.site import Site

__all__ = [
    "Alert",
    "Backtest",
    "Cleaned",
    "Cleaning",
    "CurveClassifier",
    "DayAhead",
    "Forecast",
    "Forecaster",
    "Horizon",
    "InputError",
    "Net",
    "Site",
    "Tariff",
    "backtest",
    "classify",
    "clean",
    "export_onnx",
    "imports",
    "load",
    "profiles",
    "read",
    "read_portfolio",
    "read_tariff",
    "record",
    "run",
    "run_fleet",
    "save",
    "settle",
    "status",
]

__getattr__ = lazy_names(
    __name__,
    {
        "bidding.tariff": ["Tariff"],
        "bidding.tariff_file": ["read_tariff"],
        "settlement": ["settle"],
        "cleaned": ["Cleaned", "clean"],
        "cleaning.screening": ["Cleaning"],
        "classified": ["classify"],
        "curves.classifier": ["CurveClassifier"],
        "profiling": ["profiles"],
        "readers.portfolio": ["read_portfolio"],
        "saving": ["load", "save"],
        "onnx_export": ["export_onnx"],
        "fleet.run": ["run_fleet"],
        "alerts": ["Alert"],
        "operation.imports": ["imports"],
        "operation.morning": ["run"],
        "operation.sent": ["record"],
        "operation.status": ["status"],
        "errors": ["InputError"],
        "forecaster": ["Forecaster", "backtest"],
        "forecasting.recipe": ["Net"],
        "forecasting.schedule": ["DayAhead", "Horizon"],
        "reading": ["read"],
        "results": ["Backtest", "Forecast"],
        "site": ["Site"],
    },
)


def __dir__() -> list[str]:
    return __all__
