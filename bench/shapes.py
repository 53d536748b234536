"""The tables that the benchmarks keep: their columns, and the SQL that makes up each value."""

from dataclasses import dataclass


def draw(limit: int, salt: int, *by: str) -> str:
    """A number below `limit` that looks random, and depends only on `by`."""
    return f"(hash(hash({', '.join(by)}, {salt})) % {limit})::BIGINT"


def word(words: str, salt: int, *by: str) -> str:
    return f"{words.split()}[1 + {draw(len(words.split()), salt, *by)}]"


PORTS = "Antwerp Busan Callao Durban Felixstowe Gdansk Haifa Jeddah Manila Piraeus Qingdao Santos Tangier Valencia"
TRADES = "Maritime Logistics Freight Shipping Cargo Trading Forwarding Chartering"
ROOTS = "North Blue Iron Coral Amber Polar Delta Harbour Summit Golden Rapid Silver Union Cedar Atlas Orion"

# `n` numbers the key, and `day` is the day of its last change.
PAYLOAD = {
    "company": f"{word(ROOTS, 1, 'n')} || ' ' || {word(TRADES, 2, 'n')} || ' ' || {draw(1000, 3, 'n')}",
    "contact": f"'desk' || {draw(10**8, 4, 'n', 'day // 3')} || '@' || lower({word(ROOTS, 1, 'n')}) || '.example'",
    "port": word(PORTS, 5, "n", "day // 2"),
    "tier": word("bronze silver gold platinum", 6, "n"),
    "standing": word("active late frozen review", 7, "n", "day"),
    "credit": f"({draw(10**7, 8, 'n', 'day')} * 0.01)::DECIMAL(12, 2)",
    "rating": f"{draw(10**6, 9, 'n', 'day')} / 1000",
    "joined": f"DATE '2014-01-01' + {draw(3600, 10, 'n')}::INT",
    "insured": f"{draw(8, 11, 'n', 'day')} > 0",
}
UPDATED_AT = {"updated_at": f"TIMESTAMP '2024-01-01' + to_seconds(day * 86400 + {draw(86400, 12, 'n', 'day')})"}
NUMBER_KEY = {"id": "n"}


@dataclass(frozen=True)
class Shape:
    key: dict[str, str]
    payload: dict[str, str]

    @property
    def values(self) -> dict[str, str]:
        return self.payload | UPDATED_AT

    def select(self) -> str:
        return ", ".join(f"{value} AS {name}" for name, value in (self.key | self.values).items())


def wide_value(number: int) -> str:
    kinds = [f"{draw(10**6, number, 'n')}::INT", f"{draw(10**6, number, 'n')} / 100", word(PORTS, number, "n")]
    return kinds[number % len(kinds)]


SHAPES = {
    "plain": Shape(NUMBER_KEY, PAYLOAD),
    "uuid": Shape({"id": "md5(n::TEXT)::UUID::TEXT"}, PAYLOAD),
    "three-part": Shape(
        {"depot": word(PORTS, 13, "n"), "opened": "DATE '2020-01-01' + (n % 1000)::INT", "serial": "(n // 1000)::INT"},
        PAYLOAD,
    ),
    "nulls": Shape(
        {"id": "n // 2", "branch": "nullif(n % 2, 0)"},
        {name: f"if({draw(10, i, 'n', 'day')} < 3, NULL, {value})" for i, (name, value) in enumerate(PAYLOAD.items())},
    ),
    "wide": Shape(NUMBER_KEY, PAYLOAD | {f"extra_{number}": wide_value(number) for number in range(100, 289)}),
}
