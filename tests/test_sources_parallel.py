"""Sources and boundary functions give one answer on any backend and kernel."""

from pathlib import Path

import pytest
from launch import python

RUNNER = Path(__file__).with_name("source_cases.py")


def test_self_gravity_and_its_transposes():
    python(RUNNER, "heavy:ShardMap(2)", devices=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [
        "plane:ShardMap(split=(3,2)) windy:ShardMap(split=(2,3)) special:ShardMap(4)",
        "driven:ShardMap(2) driven:ShardMap(4) stirred:ShardMap(split=(2,1,2))",
        "line:ShardMap(3) tunnel:ShardMap(split=(2,2,2))",
        "rod:ShardMap(3) cube:ShardMap(split=(4,1,1)) cube:ShardMap(split=(2,2,1))",
        "cloud:ShardMap(2) heavy:ShardMap(1):xla heavy:ShardMap(3):xla",
        "line:AutoShard(3) driven:AutoShard(4) heavy:AutoShard(2) windy:AutoShard(2)",
        "plane:ShardMap(1):xla windy:ShardMap(2):xla special:ShardMap(2):xla",
        "line:ShardMap(2):gpu heavy:ShardMap(1):gpu special:ShardMap(1):gpu driven:ShardMap(1):gpu",
        "plane:ShardMap(1):gpu windy:ShardMap(2):gpu",
    ],
)
def test_devices_of_one_process(cases):
    python(RUNNER, *cases.split(), devices=8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "cases"),
    [
        (2, "line:MPI() driven:MPI() windy:MPI() cloud:MPI()"),
        (4, "driven:MPI(split=(2,2)) heavy:MPI(split=(2,2))"),
    ],
)
def test_several_processes(ranks, cases):
    python(RUNNER, *cases.split(), ranks=ranks)
