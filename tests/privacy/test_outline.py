"""What a site's outline and its own records say of one subject."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import copac
from copac.common.data.schema import Schema
from copac.common.models.file import ModelFile, trainer
from copac.common.protocol.sealed_names import seal, unseal
from copac.player.runtime.state import State
from copac.player.tables.trained import Records, TrainedRows, hashes, lineage
from tests import harness

REMARK = "Mr Okonkwo, of the bakery, declines the test"


def with_remarks(seed, *rare):
    frame = harness.table(seed)
    remarks = np.random.default_rng(seed).choice(["seen", "phoned"], len(frame)).astype(object)
    for place, (remark, rows) in enumerate(rare):
        remarks[place :: len(frame) // rows][:rows] = remark
    return frame.assign(remark=remarks)


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_a_name_on_few_rows_leaves_only_if_two_sites_hold_it(privacy):
    tables = {
        "a": with_remarks(0, (REMARK, 10), ("Home visit", 9), ("video", 30)),
        "b": with_remarks(1, ("home visit", 9)),
    }
    job = {"privacy": privacy, "in_process": True}
    trained = copac.train(tables, "label", model="linear", **job)
    described = copac.describe(tables, **job)
    for result in trained, described:
        everything = b"".join(entry.SerializeToString() for entry in result.blackboard)
        everything += str((result.report, result.model_files)).encode()
        assert b"Okonkwo" not in everything
    assert "video" in str(described.report) and "ome visit" in str(described.report)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=100))
def test_a_sealed_name_opens_with_a_second_share_of_the_same_name_alone(name):
    own = seal(name, "a")
    assert unseal("a", own, "b", seal(name, "b")) == name
    assert unseal("a", own, "b", seal(name + "x", "b")) is None
    assert unseal("a", own, "b", own) is None


def test_the_record_of_trained_rows_says_nothing_without_the_secret(tmp_path):
    frame = harness.table(0)
    member = harness.player("site0", frame, State(tmp_path))
    harness.run([member], model="linear")
    file, cohort = ModelFile.loads(member.state.latest_model), harness.cohort(frame)
    (record,) = tmp_path.glob("trained/*/[0-9a-f]*")
    stored = np.frombuffer(record.read_bytes(), "<u4")
    assert not np.isin(hashes(Schema(file.schema.wire), cohort, ()), stored).any()

    def trained_on(table, secret):
        return TrainedRows(tmp_path, secret).overlap("site0", file, harness.cohort(table)).trained

    assert trained_on(pd.concat([frame, harness.table(1)]), member.policy.secret) is True
    assert trained_on(harness.table(1), member.policy.secret) is False
    assert trained_on(frame, b"another secret" * 3) is None


def test_an_unkeyed_record_is_converted_and_still_known(tmp_path):
    frame = harness.table(0)
    member = harness.player("site0", frame)
    harness.run([member], model="linear")
    file, cohort = ModelFile.loads(member.state.latest_model), harness.cohort(frame)
    old = tmp_path / "trained" / lineage(file.schema) / f"{trainer('site0')}-0123abcd"
    old.parent.mkdir(parents=True)
    old.write_bytes(hashes(file.schema, cohort, ()).tobytes())
    records = Records(tmp_path, b"secret")
    (converted,) = records.paths(lineage(file.schema))
    assert not old.exists()
    assert converted.read_bytes() == records.keyed(hashes(file.schema, cohort, ())).tobytes()


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_the_subgroups_of_an_evaluation_name_no_remark_of_one_site(privacy):
    model = copac.train(harness.tables(2), "label", model="linear", in_process=True).shared
    tables = {"a": with_remarks(5, (REMARK, 10)), "b": with_remarks(6)}
    result = copac.evaluate(model, tables, "label", by="remark", privacy=privacy, in_process=True)
    everything = b"".join(entry.SerializeToString() for entry in result.blackboard)
    assert b"Okonkwo" not in everything + str(result.report).encode()
    assert "phoned" in str(result.report)
