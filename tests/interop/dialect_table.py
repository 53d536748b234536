"""The tables of answers in `crates/everwas/tests/dialects`, checked against the engine that they come from."""

import datetime
import struct
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "crates/everwas/tests/dialects"

# Gives a query's type and the values of its one column, or None if the query fails.
Engine = Callable[[str], tuple[str, Sequence[object]] | None]


def shown(value: object, kind: str) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case str():
            return f"'{value}'"
        case Decimal():
            return f"{value:f}"
        case float() if kind == "FLOAT":
            spellings = (f"{value:.{digits}g}" for digits in range(1, 10))
            return next(text for text in spellings if struct.pack("f", float(text)) == struct.pack("f", value))
        case datetime.datetime():
            return value.replace(tzinfo=None).isoformat(" ")
        case _:
            return str(value)


def answer(engine: Engine, table: str, sql: str) -> str:
    result = engine(f"{table} {sql}" if sql.startswith("SELECT ") else f"SELECT {sql}")
    if result is None:
        return "fails"
    kind, values = result
    return f"{kind} {', '.join(shown(value, kind) for value in values)}" if values else "no rows"


def differences(name: str, engine: Engine, *, fill: bool = False) -> list[str]:
    """The cases that the engine answers otherwise. With `fill`, those that have no answer yet are given its."""
    path, table, lines, wrong = FOLDER / f"{name}.txt", "", [], []
    for line in path.read_text(encoding="utf-8").splitlines():
        sql, _, expected = line.partition(" => ")
        if line.startswith("WITH t "):
            table = line
        elif line and not line.startswith("#"):
            actual = answer(engine, table, sql)
            if fill and not expected:
                line = f"{sql} => {actual}"
            # What everwas refuses must be SQL that the engine runs.
            elif actual == "fails" if expected.startswith("refused: ") else actual != expected:
                wrong.append(f"{line}, but {name} says {actual}")
        lines.append(line)
    if fill:
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return wrong
