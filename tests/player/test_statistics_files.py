"""What a file of SPSS, Stata, SAS or Parquet declares about its columns counts."""

import tempfile
from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import copac
from copac.common.data.cells import Numbers
from copac.common.errors import InputError
from tests import harness

JOB = {"privacy": "exact", "in_process": True}
DAY = date(2021, 7, 1)
SPSS_SECONDS = (DAY - date(1582, 10, 14)).days * 86400
DAYS_1960 = (DAY - date(1960, 1, 1)).days
# What pyarrow stores for one column of integers, and durations in s, ms, us and ns.
ARROW_SCHEMA = (
    "/////zABAAAQAAAAAAAKAAwABgAFAAgACgAAAAABBAAMAAAACAAIAAAABAAIAAAABAAAAAUAAADIAAAAiAAAAFwAAAAw"
    "AAAABAAAAFz///8AAAESEAAAABQAAAAEAAAAAAAAAAIAAABucwAAiv///wAAAwCE////AAABEhAAAAAUAAAABAAAAAAA"
    "AAACAAAAdXMAALL///8AAAIArP///wAAARIQAAAAGAAAAAQAAAAAAAAAAgAAAG1zAAAEAAQABAAAANT///8AAAESEAAA"
    "ABgAAAAEAAAAAAAAAAEAAABzAAYACAAGAAYAAAAAAAAAEAAUAAgABgAHAAwAAAAQABAAAAAAAAECEAAAABwAAAAEAAAA"
    "AAAAAAEAAABuAAAACAAMAAgABwAIAAAAAAAAAUAAAAAAAAAA"
)


def write(path, table, **metadata):
    package = {".xpt": "xport"}.get(path.suffix, path.suffix[1:])
    getattr(pyreadstat, f"write_{package}")(table, path, **metadata)
    return path


def columns(path, **options):
    return harness.source(path, label="", **options).table.columns


def words(cells):
    return [cells.words[code] if code >= 0 else None for code in cells.codes]


def since_1970(moment):
    return (pd.Timestamp(moment) - pd.Timestamp("1970")) / pd.Timedelta(days=1)


@pytest.mark.parametrize(
    ("suffix", "formats", "stored", "expected"),
    [
        ("sav", "DATE11 ADATE10 EDATE10 SDATE10 JDATE7 MOYR8 QYR8 WKYR10", SPSS_SECONDS, DAY),
        ("sav", "DATETIME20 YMDHMS19", SPSS_SECONDS + 6 * 3600, datetime(2021, 7, 1, 6)),
        ("sav", "TIME8 DTIME11 MTIME8 TIME11.2", 50.5 * 3600, 50.5),
        ("sav", "WKDAY9 MONTH9 F8.2", 3, 3),
        ("dta", "%td %tdDD/NN/CCYY %-td %d %dCY-N-D", DAYS_1960, DAY),
        ("dta", "%tc %tcDDmonCCYY_HH:MM %tcHH:MM", DAYS_1960 * 86_400_000, DAY),
        ("dta", "%tC", DAYS_1960 * 86_400_000 + 27_000, DAY),
        ("dta", "%tm %tmCCYY-NN", 61 * 12 + 6, DAY),
        ("dta", "%tq", 61 * 4 + 2, DAY),
        ("dta", "%th", 61 * 2 + 1, DAY),
        ("dta", "%tw", 61 * 52 + 1, date(2021, 1, 8)),
        ("dta", "%tm", -1, date(1959, 12, 1)),
        ("dta", "%tcHH:MM:SS %tchh:MM_am", 50.5 * 3_600_000, 50.5),
        ("dta", "%ty %9.0g", 2021, 2021),
        ("xpt", "DATE9. YYMMDD10. DDMMYYP10. MONYY7. YYQ6. E8601DA. WORDDATE.", DAYS_1960, DAY),
        ("xpt", "DATETIME20. E8601DT19. DTDATE9. E8601DN. TOD8.", DAYS_1960 * 86400, DAY),
        ("xpt", "TIME8. HHMM5. MMSS8.2 HOUR4. E8601TM. TOD8.", 50.5 * 3600, 50.5),
    ],
)
def test_every_format_of_dates_and_durations_is_converted(
    tmp_path, suffix, formats, stored, expected
):
    named = {f"x{j}": display for j, display in enumerate(formats.split())}
    table = pd.DataFrame({name: [stored, np.nan, stored] for name in named})
    found = columns(write(tmp_path / f"a.{suffix}", table, variable_format=named))
    is_date = isinstance(expected, date)
    value = since_1970(expected) if is_date else expected
    for name, display in named.items():
        assert found[name].date == is_date, display
        np.testing.assert_array_equal(found[name].values, [value, np.nan, value], display)


def parquet(path, cells, schema=None):
    metadata = f", KV_METADATA {{'ARROW:schema': '{schema}'}}" if schema else ""
    duckdb.execute(f"COPY (SELECT {cells}) TO '{path}' (FORMAT parquet{metadata})")
    return path


def test_parquet_durations_are_hours_in_any_unit(tmp_path):
    cells = ", ".join(f"{180_000 * 1000**i}::BIGINT AS d{i}" for i in range(4))
    found = columns(parquet(tmp_path / "a.parquet", f"7::BIGINT AS n, {cells}", ARROW_SCHEMA))
    assert [column.values[0] for column in found.values()] == [7, 50, 50, 50, 50]
    with pytest.raises(InputError, match="damaged Parquet"):
        columns(parquet(tmp_path / "b.parquet", cells, ARROW_SCHEMA[:60]))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("INTERVAL 50 HOUR", 50),
        ("TIME '14:30:00'", 14.5),
        ("1.234::DECIMAL(8, 3)", 1.234),
        ("0.1::FLOAT", 0.1),
        ("DATE '2021-07-01'", since_1970(DAY)),
        ("TIMESTAMP_NS '2021-07-01 06:00:00'", since_1970(DAY) + 0.25),
        ("TIMESTAMPTZ '2021-07-01 08:00:00+02'", since_1970(DAY) + 0.25),
    ],
)
def test_parquet_types_keep_their_values(tmp_path, cell, expected):
    found = columns(parquet(tmp_path / "a.parquet", f"{cell} AS x FROM range(600)"))
    assert set(found["x"].values) == {expected}


@pytest.mark.parametrize("encoding", ["latin-1", "latin_1", "cp1252"])
def test_an_encoding_may_have_any_of_its_names(tmp_path, encoding):
    path = write(tmp_path / "a.xpt", pd.DataFrame({"city": ["Z_rich"], "x": [1]}))
    path.write_bytes(path.read_bytes().replace(b"Z_rich", "Zürich".encode("latin-1")))
    assert columns(path, encoding=encoding)["city"].words == ("Zürich",)
    with pytest.raises(InputError, match="--encoding"):
        columns(path)


def trial(seed, rows=300):
    random = np.random.default_rng(seed)
    arm, age = random.integers(3, size=rows), random.normal(60, 10, rows).round()
    died = random.logistic(size=rows) < (arm == 1) * 1.5 + (age - 70) / 10
    return pd.DataFrame({"age": age, "arm": arm, "died": died * 1})


ARMS = {0: "drug", 1: "placebo", 2: "surgery"}
NO_YES = {0: "no", 1: "yes"}


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_sites_match_categories_by_their_labels(tmp_path, suffix):
    a, b = trial(0), trial(1)
    recoded = b.assign(arm=5 - b.arm, died=2 - b.died)
    labels = {"arm": {5 - code: arm for code, arm in ARMS.items()}, "died": {1: "Yes", 2: "No"}}
    paths = [
        write(tmp_path / f"a.{suffix}", a, variable_value_labels={"arm": ARMS, "died": NO_YES}),
        write(tmp_path / f"b.{suffix}", recoded, variable_value_labels=labels),
    ]
    report = copac.regression(paths, "died", "logistic", **JOB).report
    rows = pd.concat([a, b]).replace({"arm": ARMS})
    pooled = sm.Logit.from_formula("died ~ age + arm", rows).fit(disp=False)
    found = {line["term"]: line["estimate"] for line in report["coefficients"]}
    assert found["arm=placebo"] == pytest.approx(pooled.params["arm[T.placebo]"], rel=1e-5)


def test_labels_make_categories_only_where_they_name_the_values(tmp_path):
    table = pd.DataFrame(
        {
            "stray": [1, 2, 9, 1] * 5,
            "ward": [3, 1, 2, 3] * 5,
            "pain": [0, 10, 3, 4, 5] * 4,
            "age": [999, *range(40, 59)],
            "sex": ["M", "F"] * 10,
        }
    )
    labels = {
        "stray": {1: "male", 2: "female"},
        "pain": {0: "none", 10: "worst"},
        "age": {999: "Refused"},
        "sex": {"M": "male", "F": "female"},
    }
    measures = {"ward": "nominal"}
    path = write(tmp_path / "a.sav", table, variable_value_labels=labels, variable_measure=measures)
    read = harness.source(path, label="").table
    found = read.columns
    assert words(found["stray"])[:3] == ["male", "female", "9"]
    assert words(found["ward"])[:3] == ["3", "1", "2"]
    assert words(found["sex"])[:2] == ["male", "female"]
    assert found["pain"].values[:3].tolist() == [0, 10, 3]
    np.testing.assert_array_equal(found["age"].values[:2], [np.nan, 40])
    assert sorted(note.column for note in read.notes) == ["age", "pain", "ward"]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ('type = "number"', [0, 1, 2]),
        ("values = { 2 = 1 }", [0, 1, 1]),
        ('values = { 1 = "control" }', ["drug", "control", "surgery"]),
        ('values = { placebo = "control" }', ["drug", "control", "surgery"]),
        ("missing = [2]", ["drug", "placebo", None]),
        ('missing = ["surgery"]', ["drug", "placebo", None]),
        ("categories = [0, 1, 2]", ["0", "1", "2"]),
    ],
)
def test_the_dictionary_outranks_the_labels(tmp_path, entry, expected):
    table = pd.DataFrame({"arm": [0, 1, 2]})
    path = write(tmp_path / "a.dta", table, variable_value_labels={"arm": ARMS})
    (tmp_path / "a.toml").write_text(f"arm.{entry}")
    cells = columns(path, dictionary=tmp_path / "a.toml")["arm"]
    assert (cells.values.tolist() if isinstance(cells, Numbers) else words(cells)) == expected


def test_a_labelled_column_is_its_codes_where_a_job_needs_a_quantity(tmp_path):
    path = write(tmp_path / "a.dta", trial(0), variable_value_labels={"arm": ARMS})
    assert harness.cohort(path, "regress", label="arm").label.values.tolist() == [*trial(0).arm]


def test_a_model_that_was_trained_on_codes_reads_a_labelled_file(tmp_path, caplog):
    model = copac.train({"a": trial(0)}, "died", model="linear", **JOB).shared
    labels = {"arm": ARMS, "died": {0: "alive", 1: "dead"}}
    path = write(tmp_path / "b.dta", trial(1), variable_value_labels=labels)
    np.testing.assert_array_equal(model.predict_proba(path), model.predict_proba(trial(1)))
    reports = [copac.evaluate(model, {"b": b}, "died", **JOB).report for b in (path, trial(1))]
    assert reports[0]["sites"]["b"]["error"] == reports[1]["sites"]["b"]["error"] < 0.4
    assert "'arm': its codes are taken" in caplog.text


def test_a_model_that_was_trained_on_labels_reads_other_codes(tmp_path):
    table = trial(0)
    a = write(tmp_path / "a.dta", table, variable_value_labels={"arm": ARMS})
    labels = {"arm": {2 - code: arm for code, arm in ARMS.items()}}
    b = write(tmp_path / "b.sav", table.assign(arm=2 - table.arm), variable_value_labels=labels)
    model = copac.train([a], "died", model="linear", **JOB).shared
    for new in (b, table.replace({"arm": ARMS})):
        np.testing.assert_array_equal(model.predict_proba(new), model.predict_proba(a))
    with pytest.raises(InputError, match="'arm'"):
        model.predict(table)


def save_in_every_format(folder, table, codes):
    """Saves a table as each program would: with its own codes, epochs and units."""
    days, seconds = table.seen, table.minutes * 60.0
    common = table.drop(columns="minutes")
    coded = common.assign(arm=table.arm.map({arm: code for code, arm in codes.items()}))
    labels = {"variable_value_labels": {"arm": codes}}
    dated = common.assign(seen=pd.to_datetime(days, unit="D"))
    clock = [f"{m // 60}:{m % 60:02}:00" for m in table.minutes]
    dated.assign(stay=clock).to_csv(folder / "a.csv", index=False)
    typed = dated.assign(stay=pd.to_timedelta(seconds, unit="s")).astype({"arm": object})
    duckdb.from_df(typed).write_parquet(str(folder / "a.parquet"))
    spss = coded.assign(seen=(days + 141_428) * 86400, stay=seconds)
    write(folder / "a.sav", spss, variable_format={"seen": "EDATE10", "stay": "DTIME11"}, **labels)
    stata = coded.assign(seen=days + 3653, stay=1000 * seconds)
    write(folder / "a.dta", stata, variable_format={"seen": "%tdCY", "stay": "%tcHH:MM"}, **labels)
    sas = common.assign(seen=days + 3653, stay=seconds)
    write(folder / "a.xpt", sas, variable_format={"seen": "MONYY7.", "stay": "TIME8."})
    return sorted(folder.iterdir())


@settings(max_examples=6)
@given(st.integers(0, 1000), st.permutations([0, 1, 2, 7]), st.integers(-20_000, 20_000))
def test_every_format_gives_the_same_results(seed, codes, first_day):
    random = np.random.default_rng(seed)
    table = trial(seed, 150).replace({"arm": ARMS})
    table["dose"] = random.lognormal(size=150).round(int(random.integers(4)))
    table["seen"] = first_day + random.integers(2000, size=150).astype(float)
    table["minutes"] = random.integers(10_000, size=150)
    for name in ("arm", "dose", "seen"):
        table.loc[random.random(150) < 0.05, name] = None
    results = []
    with tempfile.TemporaryDirectory() as folder:
        labels = dict(zip(codes, ARMS.values(), strict=False))
        for path in save_in_every_format(Path(folder), table, labels):
            found = columns(path)
            assert words(found["arm"]) == [
                arm if arm in ARMS.values() else None for arm in table.arm
            ]
            np.testing.assert_array_equal(found["dose"].values, table.dose)
            np.testing.assert_array_equal(found["seen"].values, table.seen)
            np.testing.assert_allclose(found["stay"].values, table.minutes / 60, rtol=1e-12)
            fit = copac.regression([path], "died", "logistic", **JOB).report
            results.append({line["term"]: line["estimate"] for line in fit["coefficients"]})
    assert len(results) == 5
    for result in results[1:]:
        assert result == pytest.approx(results[0], rel=1e-6)


def test_a_labelled_label_of_0_and_1_has_its_event_unless_the_sites_differ(tmp_path):
    def site(name, labels):
        return write(tmp_path / f"{name}.dta", trial(0), variable_value_labels={"died": labels})

    a, b = site("a", {0: "survived", 1: "dead"}), site("b", {0: "dead", 1: "survived"})
    for positive in (None, "1", "dead"):
        report = copac.regression([a], "died", "logistic", positive=positive, **JOB).report
        assert report["events"] == trial(0).died.sum()
    with pytest.raises(InputError, match="--positive"):
        copac.regression([a, b], "died", "logistic", **JOB)
