import contextlib

import pytest

from tests.support.beat import Beat


@pytest.fixture
def beat(database):
    with contextlib.closing((own := Beat(database)).database):
        yield own
