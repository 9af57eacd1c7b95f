"""One LightGBM model for all meters, through mlforecast, giving points for the day after a noon gate.

usage: python benchmarks/mlforecast_peer.py METERS.csv DAY OUT.csv

mlforecast needs an older pandas than the other peers, so it runs in an environment of its own.
"""

import sys
from datetime import timedelta

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean
from mlforecast.target_transforms import LocalStandardScaler
from utilsforecast.preprocessing import fill_gaps

path, day, out = sys.argv[1:]
gate = pd.Timestamp(day) - timedelta(hours=12)
table = pd.read_csv(path, usecols=["meter", "time", "kWh"], parse_dates=["time"], engine="pyarrow")
table = table.rename(columns={"meter": "unique_id", "time": "ds", "kWh": "y"})
table = fill_gaps(table[table["ds"] < gate], "h", end="global")
table["y"] = table.groupby("unique_id")["y"].ffill()
model = MLForecast(
    LGBMRegressor(n_jobs=1, verbose=-1),
    freq="h",
    lags=[24, 48, 72, 168, 336],
    lag_transforms={24: [RollingMean(24), RollingMean(168)]},
    date_features=["hour", "dayofweek"],
    target_transforms=[LocalStandardScaler()],
)
forecast = model.fit(table).predict(36)
forecast[forecast["ds"] >= day].set_axis(["meter", "time", "forecast"], axis=1).to_csv(out, index=False)
