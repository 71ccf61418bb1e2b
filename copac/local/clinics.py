"""Four simulated clinics, for trying copac. No row describes a real person."""

import csv
from pathlib import Path

import numpy as np

from copac.common.arrays import Array, Random, random_source

# Patients, their mean age, and the share who smoke.
CLINICS = {
    "north": (5000, 66, 0.15),
    "south": (3000, 48, 0.35),
    "east": (1200, 57, 0.25),
    "west": (400, 60, 0.45),
}


def write_clinics(folder: Path, seed: int = 0) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.csv" for name in CLINICS}
    for name, path in paths.items():
        table = patients(random_source(seed, "clinic", name), *CLINICS[name])
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(table), *zip(*table.values(), strict=True)])
    return paths


def patients(random: Random, count: int, mean_age: float, smokers: float) -> dict[str, Array]:
    age = random.normal(mean_age, 12, count).clip(18, 99).round()
    bmi = random.normal(27, 4.5, count).round(1)
    pressure = (random.normal(100, 15, count) + 0.5 * age).round()
    glucose = (random.lognormal(1.65, 0.2, count) + 0.05 * (bmi - 27)).round(1)
    cholesterol = random.normal(5.2, 1, count).round(1)
    smoker = random.random(count) < smokers
    pain = random.choice(4, count, p=[0.5, 0.2, 0.2, 0.1])
    risk = (
        (age - 60) / 14
        + 1.6 * (glucose > 6.2) * (bmi > 26)
        + np.where(smoker, (pressure - 118) / 12, 0)
        + np.abs(cholesterol - 5)
        + np.array([-0.8, 0, 1, 2])[pain]
        + random.normal(0, 0.2, count)
    )
    return {
        "age": age.astype(int),
        "sex": random.choice(["female", "male"], count),
        "bmi": bmi,
        "blood_pressure": pressure.astype(int),
        "glucose": glucose,
        "cholesterol": np.where(random.random(count) < 0.04, "", cholesterol.astype(str)),
        "smoker": np.where(smoker, "yes", "no"),
        "chest_pain": np.array(["none", "atypical", "on exertion", "at rest"])[pain],
        "disease": np.where(risk > 1.6, "yes", "no"),
    }
