"""SQLAlchemy Core statements, compiled once and run directly on the driver.

SQLAlchemy's overhead for each execution, and for each inserted row, is greater than the time that
the database needs for a lookup by key.
"""

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache, partial
from operator import itemgetter
from typing import Any, Protocol

from sqlalchemy import Boolean, Dialect, Executable, PoolProxiedConnection, Select, Table
from sqlalchemy.exc import DBAPIError

Values = Sequence[Any]
MakeRow = Callable[[Values], Any]

_TRUTH = {0: False, 1: True, None: None}


class Sqlite:
    """Runs compiled SQL on one `sqlite3` connection."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def fetch(self, sql: str, values: Values, make_row: MakeRow) -> list[Any]:
        """Run a query, and pass each row through `make_row`."""
        return list(map(make_row, self._connection.execute(sql, values).fetchall()))

    def insert(
        self, target: str, types: Sequence[str], rows: Iterable[Values], only_new: bool
    ) -> None:
        """Insert into `target`, a table with its column list. `only_new` skips taken keys."""
        marks, conflict = ", ".join("?" * len(types)), " ON CONFLICT DO NOTHING" * only_new
        self._connection.executemany(f"INSERT INTO {target} VALUES ({marks}){conflict}", rows)


class Postgres:
    """Runs compiled SQL on one psycopg connection.

    Reads go straight to libpq, which costs less than a cursor.
    """

    _MAX_PREPARED = 500

    def __init__(self, connection: Any) -> None:
        from psycopg import adapt, errors, pq

        self._connection = connection
        self._transformer = adapt.Transformer(connection)
        self._names: dict[str, bytes] = {}
        self._text, self._binary = adapt.PyFormat.TEXT, pq.Format.BINARY
        self._failed, self._errors = pq.ExecStatus.FATAL_ERROR, errors

    def fetch(self, sql: str, values: Values, make_row: MakeRow) -> list[Any]:
        """Run a query as a prepared statement, and pass each row through `make_row`."""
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
        if len(self._names) >= self._MAX_PREPARED:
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
        """Insert with COPY or, since that cannot skip taken keys, from arrays for `only_new`."""
        if only_new:
            arrays = ", ".join(f"%s::{kind}[]" for kind in types)
            sql = f"INSERT INTO {target} SELECT * FROM unnest({arrays}) ON CONFLICT DO NOTHING"
            self._connection.execute(sql, list(map(list, zip(*rows, strict=True))))
            return
        with self._connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


class AnyRow(Protocol):
    """A result row: a named tuple whose fields are the selected columns."""

    def __getattr__(self, name: str) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any: ...
    def __iter__(self) -> Any: ...
    def _asdict(self) -> dict[str, Any]: ...


@cache
def _row_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Row", names, rename=True)


def _padded(keys: list[Any]) -> list[Any]:
    """Pad a key list to a power of two by repeating the last, so few SQL texts are compiled."""
    return [*keys, *keys[-1:] * ((1 << (len(keys) - 1).bit_length()) - len(keys))]


class _Query:
    def __init__(self, statement: "Select[*tuple[Any, ...]]", dialect: Dialect) -> None:
        compiled = self._compiled = statement.compile(dialect=dialect)
        binds = compiled.bind_names.items()
        self._fixed = {name: bind.value for bind, name in binds if not bind.required}
        self._lists = sorted({name for bind, name in binds if bind.expanding})
        self._expansions: dict[tuple[int, ...], tuple[str, Sequence[str], list[Sequence[str]]]] = {}
        columns = list(statement.selected_columns)
        self._row = _row_type(tuple(statement.selected_columns.keys()))
        sqlite = dialect.name == "sqlite"
        self._bools = [n for n, c in enumerate(columns) if sqlite and isinstance(c.type, Boolean)]
        self.make_row: MakeRow = (
            self._with_bools if self._bools else partial(tuple.__new__, self._row)
        )

    def bind(self, given: Mapping[str, Any]) -> tuple[str, list[Any]]:
        values = {**self._fixed, **given}
        lists = [_padded(list(values[name])) for name in self._lists]
        lengths = tuple(map(len, lists))
        if lengths not in self._expansions:
            padded = values | dict(zip(self._lists, lists, strict=True))
            state = self._compiled.construct_expanded_state(padded)
            items = [state.parameter_expansion.get(name, []) for name in self._lists]
            self._expansions[lengths] = state.statement, state.positiontup or (), list(items)
        sql, order, item_names = self._expansions[lengths]
        for names, keys in zip(item_names, lists, strict=True):
            values.update(zip(names, keys, strict=True))
        return sql, [values[name] for name in order]

    def _with_bools(self, values: Values) -> AnyRow:
        row = list(values)
        for index in self._bools:
            row[index] = _TRUTH[row[index]]
        made: AnyRow = tuple.__new__(self._row, row)
        return made


class Statements:
    """A cache of statements compiled for one SQL dialect, and the means to run them."""

    def __init__(self, dialect: Dialect) -> None:
        self._sqlite = dialect.name == "sqlite"
        cls: Any = type(dialect)
        self._dialect: Dialect = dialect if self._sqlite else cls(paramstyle="numeric_dollar")
        self._driver_error: Any = dialect.loaded_dbapi.Error
        self._query = lru_cache(maxsize=512)(self._compile)
        self._insertion = lru_cache(maxsize=128)(self._describe_insertion)

    def _describe_insertion(
        self, table: Table, given: tuple[str, ...]
    ) -> tuple[str, list[str], Callable[[Mapping[str, Any]], Values]]:
        columns = [column for column in table.columns if column.name in given]
        names = [column.name for column in columns]
        target = f"{table.name} ({', '.join(map(self._dialect.identifier_preparer.quote, names))})"
        return target, [str(column.type) for column in columns], itemgetter(*names)

    def _compile(self, statement: Any) -> _Query:
        return _Query(statement, self._dialect)

    def _driver(self, pooled: PoolProxiedConnection) -> Sqlite | Postgres:
        info = pooled.info
        if "driver" not in info:
            info["driver"] = (Sqlite if self._sqlite else Postgres)(pooled.driver_connection)
        driver: Sqlite | Postgres = info["driver"]
        return driver

    def select(
        self, pooled: PoolProxiedConnection, statement: Executable, given: Mapping[str, Any]
    ) -> list[AnyRow]:
        """Run a SELECT with the given parameters. A driver's error is raised as `DBAPIError`."""
        query = self._query(statement)
        try:
            return self._driver(pooled).fetch(*query.bind(given), query.make_row)
        except self._driver_error as error:
            raise self.wrapped(error) from error

    def insert(
        self,
        pooled: PoolProxiedConnection,
        table: Table,
        rows: Sequence[Mapping[str, Any]],
        *,
        only_new: bool,
    ) -> None:
        """Insert rows that all give the same columns. `only_new` skips those with a taken key."""
        target, types, values_of = self._insertion(table, tuple(rows[0]))
        try:
            self._driver(pooled).insert(target, types, map(values_of, rows), only_new)
        except self._driver_error as error:
            raise self.wrapped(error) from error

    def wrapped(self, error: Exception) -> Exception:
        """Convert a driver's exception to the one that SQLAlchemy would raise."""
        return DBAPIError.instance(None, None, error, self._driver_error)
