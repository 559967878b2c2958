"""From format 1 to format 2, inside the transaction of the first run that meets the older file."""

from sjs_opt.monitor.storage import labels, rows
from sjs_opt.monitor.storage.database import FORMAT, TABLES, format_of
from sjs_opt.monitor.storage.store import Store

_ADDED_COLUMNS = {"periods": ["model", "last_labels", "corrected", "left_out"], "ids": ["kept_in"]}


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
