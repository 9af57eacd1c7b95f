"""Weather from Open-Meteo, as drivers with their times of issue."""
