"""Four simulated clinics, for trying copac. No row describes a real person."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from copac.common.arrays import Array, Random, random_source


@dataclass(frozen=True)
class Clinic:
    patients: int
    mean_age: float
    smokers: float  # the share of patients who smoke


CLINICS = {
    "north": Clinic(patients=5000, mean_age=66, smokers=0.15),
    "south": Clinic(patients=3000, mean_age=48, smokers=0.35),
    "east": Clinic(patients=1200, mean_age=57, smokers=0.25),
    "west": Clinic(patients=400, mean_age=60, smokers=0.45),
}


def write_clinics(folder: Path, seed: int = 0) -> dict[str, Path]:
    """Writes a CSV file for each clinic, and returns the paths by the clinics' names."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.csv" for name in CLINICS}
    for name, path in paths.items():
        columns = draw_patients(CLINICS[name], random_source(seed, "clinic", name))
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(columns.keys())
            writer.writerows(zip(*columns.values(), strict=True))
    return paths


def draw_patients(clinic: Clinic, random: Random) -> dict[str, Array]:
    """Draws a clinic's columns. The risk has interactions, which a linear model cannot fit."""
    count = clinic.patients
    age = random.normal(clinic.mean_age, 12, count).clip(18, 99).round()
    bmi = random.normal(27, 4.5, count).round(1)
    pressure = (random.normal(100, 15, count) + 0.5 * age).round()
    glucose = (random.lognormal(1.65, 0.2, count) + 0.05 * (bmi - 27)).round(1)
    cholesterol = random.normal(5.2, 1, count).round(1)
    smoker = random.random(count) < clinic.smokers
    pain = random.choice(4, count, p=[0.5, 0.2, 0.2, 0.1])
    risk = (
        (age - 60) / 14
        + np.where((glucose > 6.2) & (bmi > 26), 1.6, 0)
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
