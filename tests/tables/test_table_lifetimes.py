"""The embedded engine's part of the property test. `tests/cluster/tables` has Spark's, and its reader."""

import os

import pytest

from tests.tables.lifetime import DeltaByPath, Lifetime, abandoned, killed

ROUNDS = int(os.getenv("SPARKPOOL_ROUNDS", "8"))


@pytest.mark.parametrize("death", ["abandoned", pytest.param("killed", marks=pytest.mark.slow)])
def test_features_keep_up_with_a_delta_table(lake, cli, toy, death):
    command = ["encode", *lake.flags, "--changed-only", "--cores", 2]
    interrupted = killed(command, 0.02, lake.posts.parent) if death == "killed" else abandoned(cli, command)
    life = Lifetime(DeltaByPath(lake.posts), DeltaByPath(lake.features), lake.rows, toy, seed=death)
    life.live(ROUNDS, lambda: cli(*command).summary, interrupted)
