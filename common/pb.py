"""Every wire message under one name."""

# ruff: noqa: F403
from copac.common.wire.center_pb2 import *
from copac.common.wire.certify_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.cohort_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.evidence_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.filtering_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.model_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.play_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.query_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.relay_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.report_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.sampling_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.schema_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.settings_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.setup_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
from copac.common.wire.study_pb2 import *  # type: ignore[assignment, misc, unused-ignore]
