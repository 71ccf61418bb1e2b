"""Reading a study file: what each analysis inherits, and every kind of mistake."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from copac.common.errors import InputError
from copac.common.protocol.convert import settings_from_wire, settings_to_wire
from copac.common.settings.jobs import all_job_options
from copac.studies.file import FILE_BYTES, KINDS, read_study

DESCRIBE = '[analyses.a]\nkind = "describe"\n'
TRAIN = '[analyses.model]\nkind = "train"\n'
EVALUATE = '[analyses.test]\nkind = "evaluate"\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.toml"

    def from_text(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_study(path)

    return from_text


def test_an_option_at_the_top_holds_for_every_analysis_that_can_take_it(read):
    study = read(f"""
        title = "Größe"
        privacy = "strict"
        privacy_epsilon = 1
        by = "sex"
        where = "age >= 18"
        derive = {{ old = "age >= 65" }}
        site = ["b", "a"]
        {DESCRIBE}
        where = ["old"]
        derive = {{ heavy = "kg > 90" }}
        {TRAIN}
        privacy = "exact"
        positive = 1
        {EVALUATE}
        model_from = "model"
        by = "ward"
        site = "c"
    """)
    table, model, test = (analysis.settings for analysis in study.analyses)
    assert study.title == "Größe"
    assert [each.sites for each in study.analyses] == [("a", "b"), ("a", "b"), ("c",)]
    assert table.where == ("age >= 18", "old") and model.where == ("age >= 18",)
    assert table.derive == ("old=age >= 65", "heavy=kg > 90")
    assert (table.by, test.by, model.positive) == ("sex", "ward", "1")
    assert [each.privacy_epsilon for each in (table, model, test)] == [1, None, 1]
    assert settings_from_wire(settings_to_wire(study)) == study


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "needs 1 to 50 analyses"),
        ('[[analyses]]\nkind = "describe"', "needs 1 to 50 analyses"),
        ("".join(f'[analyses.a{i}]\nkind = "describe"\n' for i in range(51)), "1 to 50"),
        ("[analysis.a]", "no option 'analysis'; did you mean analyses?"),
        ("title = ", "not valid TOML"),
        (DESCRIBE * 2, "line 3"),
        (b"title = '\xff'", "in UTF-8"),
        ("#" * (FILE_BYTES + 1), "at most 256 KiB"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("title = 3\n" + DESCRIBE, "title must be text"),
        ('title = "a\\u001b[2J"\n' + DESCRIBE, "one line"),
        ("analyses.a = 1", "analysis 'a': it must be a table"),
        ("[analyses.a]", "kind must be one of train, evaluate, describe, regression"),
        ('[analyses.a]\nkind = "study"', "not 'study'"),
        ('kind = "train"\n' + DESCRIBE, "kind belongs in an analysis"),
        ('[analyses."../a"]\nkind = "describe"', "as it names a folder"),
        (DESCRIBE + DESCRIBE.replace(".a", ".A"), "more than letter case"),
        (DESCRIBE + 'colums = ["age"]', "did you mean columns?"),
        (DESCRIBE + 'sites = ["north"]', "did you mean site?"),
        (DESCRIBE + "site = []", "site names no site"),
        (DESCRIBE + 'site = [""]', "a site's name needs"),
        (DESCRIBE + 'family = "cox"', 'family is no option of kind = "describe"'),
        ('family = "cox"\n' + DESCRIBE, "no analysis can take family"),
        ('group = "id"\n' + DESCRIBE, "group is an option of each site"),
        (DESCRIBE + 'by = ["a"]', "by must be text"),
        (DESCRIBE + 'seed = "1"', "seed must be a whole number"),
        (DESCRIBE + "seed = true", "seed must be a whole number"),
        (DESCRIBE + "derive = { a = 1 }", "derive must be a table such as"),
        (DESCRIBE + 'privacy = "none"', "must be one of exact, standard, strict"),
        (DESCRIBE + 'where = "age >"', "analysis 'a': --where"),
        ('[analyses.a]\nkind = "regression"', "analysis 'a': a regression needs --family"),
        (TRAIN + "epsilon = 10", "for 10%, give 0.1"),
        (TRAIN + 'strategy = "best"', "analysis 'model': --strategy must be one of"),
        (TRAIN + 'model_from = "model"', 'model_from needs kind = "evaluate"'),
        (EVALUATE, "needs either model_from or model_file"),
        (EVALUATE + 'unseen = "no"', "unseen must be true or false"),
        (EVALUATE + 'model_file = "absent.json"', "absent.json"),
        (EVALUATE + 'model_from = "model"\n' + TRAIN, "an earlier analysis that trains"),
        (DESCRIBE + EVALUATE + 'model_from = "a"', "an earlier analysis that trains"),
        (TRAIN + 'strategy = "local"\n' + EVALUATE + 'model_from = "model"', "no shared model"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_mistake_is_named_with_its_place(read, text, words):
    with pytest.raises(InputError, match=r"study\.toml: ") as raised:
        read(text)
    assert words in str(raised.value)


def test_the_mistakes_of_all_analyses_come_at_once_and_each_only_once(read):
    with pytest.raises(InputError) as raised:
        read(f'{DESCRIBE}bye = "sex"\n{TRAIN}steps = 0\n{EVALUATE}model_from = "model"')
    first, second = str(raised.value).splitlines()
    assert "analysis 'a'" in first and "analysis 'model'" in second


def test_the_digest_is_of_the_text_whatever_its_line_ends(read):
    assert read(DESCRIBE).digest == read(DESCRIBE.replace("\n", "\r\n")).digest
    assert read(DESCRIBE).digest != read(DESCRIBE + "# amended").digest


SCALARS = st.integers() | st.booleans() | st.floats(-1e300, 1e300) | st.text(max_size=8)
KEYS = st.sampled_from(
    [*sorted(all_job_options().keys() - {"kind"}), "site", "model_from", "title"]
)
ENTRIES = st.dictionaries(KEYS, SCALARS | st.lists(SCALARS, max_size=2), max_size=2)


@given(top=ENTRIES, own=ENTRIES, kind=st.sampled_from(list(KINDS)))
def test_any_file_is_refused_or_survives_the_wire(read, top, own, kind):
    def lines(entries):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in entries.items())

    try:
        study = read(f'{lines(top)}[analyses.a]\nkind = "{kind}"\n{lines(own)}')
    except InputError:
        return
    assert settings_from_wire(settings_to_wire(study)) == study
