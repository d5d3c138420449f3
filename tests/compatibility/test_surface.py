import contextlib
import json

import pytest

from tests.compatibility import scenario
from tests.support.cluster import Cluster
from tests.support.processes import open_folder

pytestmark = pytest.mark.parametrize("release", scenario.RELEASES, ids=lambda release: release.name)


@pytest.fixture(scope="module")
def present(postgres):
    with open_folder() as folder, contextlib.closing(Cluster(folder, postgres.create_database())) as cluster:
        return scenario.surface(cluster)


def recorded(release):
    return json.loads((release / "surface.json").read_text())


@pytest.mark.parametrize(
    "kind", ["python", "commands", "routes", "tasks", "settings", "metrics", "reasons", "sql", "exports"]
)
def test_all_that_a_release_offered_is_still_there(present, release, kind):
    assert sorted(set(recorded(release)["has"][kind]) - set(present["has"][kind])) == []


def test_nothing_that_a_release_offered_requires_more(present, release):
    before = recorded(release)["requires"]
    # An old release recorded the needs of all the kinds of a tagged union together.
    kinds = [name for name in recorded(release)["has"]["routes"] if ".type = " in name]
    before = {name: before.get(name.rpartition(".type = ")[0], []) for name in kinds} | before
    added = {name: set(present["requires"].get(name, ())) - set(required) for name, required in before.items()}
    assert {name: required for name, required in added.items() if required} == {}
