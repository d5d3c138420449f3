import contextlib
import logging

from models.database import Database
from models.queries.scheduling import browsers
from tasks.render import roster


def test_losing_a_browser_is_a_warning_unless_it_is_the_local_one_of_another_process(database, monkeypatch, caplog):
    local = roster.local_node()._replace(endpoint="ws://local.invalid/")
    nodes = [local, local._replace(name="node", kind="node")]
    with contextlib.closing(Database(database)) as own, caplog.at_level(logging.INFO, roster.__name__):
        monkeypatch.setattr(roster, "shared_transaction", own.transaction)
        for node in nodes:
            with own.transaction() as connection:
                browsers.register(connection, node, seconds=600)
            roster.Roster().note_loss(browsers.TabLease(1, node.name, node.protocol, node.endpoint), "ECONNREFUSED")
        with own.transaction() as connection:
            assert not any(one.endpoint for one in browsers.alive(connection))
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]
