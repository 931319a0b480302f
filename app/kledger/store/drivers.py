"""The quickest way that each driver has to fetch and to insert rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

Values = Sequence[Any]
MakeRow = Callable[[Values], Any]


class Sqlite:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def fetch(self, sql: str, values: Values, make_row: MakeRow) -> list[Any]:
        return list(map(make_row, self._connection.execute(sql, values).fetchall()))

    def insert(
        self, target: str, types: Sequence[str], rows: Iterable[Values], only_new: bool
    ) -> None:
        marks, conflict = ", ".join("?" * len(types)), " ON CONFLICT DO NOTHING" * only_new
        self._connection.executemany(f"INSERT INTO {target} VALUES ({marks}){conflict}", rows)


class Postgres:
    """Reads go straight to libpq, which costs less than a cursor."""

    _MOST_PREPARED = 500

    def __init__(self, connection: Any) -> None:
        from psycopg import adapt, errors, pq

        self._connection = connection
        self._transformer = adapt.Transformer(connection)
        self._names: dict[str, bytes] = {}
        self._text, self._binary = adapt.PyFormat.TEXT, pq.Format.BINARY
        self._failed, self._errors = pq.ExecStatus.FATAL_ERROR, errors

    def fetch(self, sql: str, values: Values, make_row: MakeRow) -> list[Any]:
        name, transformer = self._names.get(sql) or self._prepare(sql), self._transformer
        dumped = transformer.dump_sequence(values, [self._text] * len(values))
        result = self._checked(
            self._connection.pgconn.exec_prepared(name, dumped, None, self._binary)
        )
        try:
            transformer.set_pgresult(result)
            return transformer.load_rows(0, result.ntuples, make_row)
        finally:
            result.clear()

    def _prepare(self, sql: str) -> bytes:
        if len(self._names) >= self._MOST_PREPARED:
            self._connection.execute("DEALLOCATE ALL")
            self._names.clear()
        name = b"kledger_%d" % len(self._names)
        self._checked(self._connection.pgconn.prepare(name, sql.encode()))
        self._names[sql] = name
        return name

    def _checked(self, result: Any) -> Any:
        if result.status != self._failed:
            return result
        error = self._errors.error_from_result(result)
        # libpq itself reports a lost connection, so that has no SQLSTATE.
        raise error if error.sqlstate else self._errors.OperationalError(str(error))

    def insert(
        self, target: str, types: Sequence[str], rows: Iterable[Values], only_new: bool
    ) -> None:
        if only_new:
            arrays = ", ".join(f"%s::{kind}[]" for kind in types)
            sql = f"INSERT INTO {target} SELECT * FROM unnest({arrays}) ON CONFLICT DO NOTHING"
            self._connection.execute(sql, list(map(list, zip(*rows, strict=True))))
            return
        with self._connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
