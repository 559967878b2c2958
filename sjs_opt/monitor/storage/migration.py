"""From format 1 to format 2, inside the transaction of the first run that meets the older file."""

from collections.abc import Iterable

from sjs_opt.monitor.storage import labels, rows
from sjs_opt.monitor.storage.database import FORMAT, TABLES, format_of
from sjs_opt.monitor.storage.store import Store
from sjs_opt.tables import Table
from sjs_opt.tables.labelling.ids import as_number, read_ids

_ADDED_COLUMNS = {"periods": ["model", "last_labels", "corrected", "left_out"], "ids": ["kept_in"]}
_SHORTENED = "ids_read_as_numbers"  # the periods whose ids may have lost closing zeros


def migrate(store: Store) -> None:
    if format_of(store.connection) == FORMAT:
        return
    sql = store.connection.execute
    settings = store.settings()
    waiting = sql("SELECT id, period, label, chance FROM waiting").fetchall()
    sql("DROP TABLE waiting")
    for name in ("waiting", "models", "tentative", "chosen"):
        sql(f"CREATE TABLE {name} {TABLES[name]}")
    for table, columns in _ADDED_COLUMNS.items():
        for column in columns:
            sql(f"ALTER TABLE {table} ADD COLUMN {column} TEXT")
    classes = settings["classes"]
    named = [(id, period, classes[label], chance) for id, period, label, chance in waiting]
    store.connection.executemany("INSERT INTO waiting VALUES (?, ?, ?, ?, NULL)", named)

    sql("DELETE FROM settings WHERE name != 'origin'")
    del settings["origin"]
    store.set_model("", settings | {"subjects": list(next(iter(store.of_periods("first").values())))})
    if store.search_ids("*.*"):
        store.set_settings({_SHORTENED: list(store.places())})
    for name, revision in sql("SELECT name, revision FROM periods").fetchall():
        frame = store.rows(name)
        # Format 1 did not record how a label came. In a period that was written only once, it came with its row.
        layer = labels.LATE if revision > 1 and rows.ID in frame else labels.ROWS
        kept = rows.in_layer(frame, layer, classes)
        store.set_rows(name, kept, revised=False)
        store.set_of_periods("model", {name: ""})
        store.set_of_periods("left_out", {name: labels.count_left_out(kept)})
        if layer == labels.LATE:
            store.set_of_periods("corrected", {name: True})
    sql(f"PRAGMA user_version = {FORMAT}")


def restore_ids(store: Store, tables: Iterable[Table], id: str | None) -> None:
    """Format 1 kept 1000.10 as 1000.1. Such an id gets its zeros back from the first file that shows them."""
    if id is None or not (periods := store.settings().get(_SHORTENED)):
        return
    given = {each for table in tables if table.find(id) for each in read_ids(table, id) if each}
    padded = [each for each in given if "." in each and each.endswith("0")]
    known = {padded[line] for line, _ in store.find_ids(padded, "")}
    restored = {as_number(each): each for each in padded if each not in known and as_number(each) not in given}
    changes = [(whole, short) for short, whole in restored.items()]
    store.connection.executemany("UPDATE OR IGNORE waiting SET id = ? WHERE id = ?", changes)
    for period in {name for _, name in store.find_ids(restored, "")}.intersection(periods):
        kept = store.rows(period)
        ids = kept[rows.ID].map(restored).fillna(kept[rows.ID])
        store.set_rows(period, kept.assign(**{rows.ID: ids}), revised=False)
        in_period = [(*change, period) for change in changes]
        store.connection.executemany("UPDATE ids SET id = ? WHERE id = ? AND period = ?", in_period)
