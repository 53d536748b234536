"""Seeded random queries that mean the same in DuckDB's SQL and in DataFusion's.

Each has one answer: a `LIMIT` or a window that counts rows orders by every column, and the floats are
halves, whose sums are exact.
"""

import random
from typing import NamedTuple

COLUMNS = {"id": "int", "k": "int", "v": "int", "s": "text", "f": "float", "d": "date", "t": "time", "b": "bool"}
VERSIONS = {"id": "int", "k": "int", "s": "text", "valid_from": "time", "valid_to": "time"}
TABLES = {"s.csv": COLUMNS, "s.small": COLUMNS, "s.wide": COLUMNS, "m.history": VERSIONS}
LITERALS = {
    "int": ["0", "1", "2", "3", "5", "(-1)"],
    "text": ["'a'", "'b'", "'ab'", "'c'"],
    "float": ["0.5::DOUBLE", "1.5::DOUBLE", "(-2)::DOUBLE"],
    "date": ["DATE '2024-03-01'", "DATE '2024-03-02'", "DATE '9999-12-31'"],
    "time": ["TIMESTAMP '2024-03-01 06:00:00'", "TIMESTAMP '2024-03-02 00:00:00'", "TIMESTAMP '9999-12-31 00:00:00'"],
    "bool": ["true", "false"],
}
NAMES = {"int": "BIGINT", "text": "TEXT", "float": "DOUBLE", "date": "DATE", "time": "TIMESTAMP", "bool": "BOOLEAN"}
KINDS = ["int"] * 7 + ["text", "text", "float", "date", "time", "bool"]
COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]
JOINS = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]


class Column(NamedTuple):
    sql: str
    kind: str


class Scope(NamedTuple):
    own: list[Column]
    outer: list[Column]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.aliases = 0
        self.tables = dict(TABLES)
        # Subqueries, joins and set operations that are left, so that a query stays small.
        self.budget = self.pick([1, 2, 2, 3, 4])

    def chance(self, share):
        return self.random.random() < share

    def spend(self, share):
        if self.budget > 0 and self.chance(share):
            self.budget -= 1
            return True
        return False

    def alias(self):
        self.aliases += 1
        return f"t{self.aliases}"

    def kinds(self):
        return [self.pick(KINDS) for _ in range(self.pick([1, 2, 2, 3]))]

    def statement(self):
        """A query, and whether its rows have an order."""
        prefix = ""
        if self.chance(0.15):
            kinds = self.kinds()
            prefix = f"WITH cte AS ({self.query(kinds, [])}) "
            self.tables["cte"] = {f"c{at}": kind for at, kind in enumerate(kinds)}
        kinds = self.kinds()
        if self.chance(0.3):
            return f"{prefix}{self.body(kinds, [])} {self.order(kinds)}{self.pick(['', ' LIMIT 4'])}", True
        return prefix + self.body(kinds, []), False

    def query(self, kinds, outer):
        """A query whose columns are `c0`, `c1` and so on."""
        body = self.body(kinds, outer)
        if self.chance(0.15):
            return f"{body} {self.order(kinds)} LIMIT {self.pick([0, 1, 2, 5])}{self.pick(['', '', ' OFFSET 1'])}"
        return body

    def direction(self):
        return f"{self.pick(['ASC', 'DESC'])} NULLS {self.pick(['FIRST', 'LAST'])}"

    def order(self, kinds):
        places = self.random.sample(range(len(kinds)), len(kinds))
        return "ORDER BY " + ", ".join(f"{at + 1} {self.direction()}" for at in places)

    def body(self, kinds, outer):
        if self.spend(0.15):
            operator = self.pick(["UNION", "INTERSECT", "EXCEPT"]) + self.pick(["", " ALL"])
            return f"({self.query(kinds, outer)}) {operator} ({self.query(kinds, outer)})"
        return self.select(kinds, outer)

    def select(self, kinds, outer, aggregates=False):
        source, columns = self.source(outer)
        scope = Scope(columns, outer)
        conditions = [self.link(columns, outer)] if outer and self.chance(0.75) else []
        conditions += [self.condition(scope, 2) for _ in range(self.pick([0, 0, 1, 1, 2]))]
        rest = " WHERE " + " AND ".join(conditions) if conditions else ""
        if aggregates or self.chance(0.25):
            items, grouping = self.grouped(kinds, scope, not aggregates)
            rest += grouping
        else:
            items = [self.value(kind, scope, 2) for kind in kinds]
            if self.chance(0.2):
                items[0] = self.window(kinds[0], scope)
            elif self.chance(0.05):
                rest += f" QUALIFY {self.window('int', scope)} {self.pick(COMPARISONS)} 1"
        named = ", ".join(f"{item} AS c{at}" for at, item in enumerate(items))
        return f"SELECT {'DISTINCT ' * self.chance(0.15)}{named} FROM {source}{rest}"

    def grouped(self, kinds, scope, may_have_keys):
        count = min(self.pick([0, 1, 1, 2]) * may_have_keys, len(scope.own))
        keys = self.random.sample(scope.own, count)
        above = Scope(keys, scope.outer)
        items = [
            self.value(kind, above, 1) if keys and self.chance(0.4) else self.aggregate(kind, scope) for kind in kinds
        ]
        if not keys:
            items[0] = self.aggregate(kinds[0], scope)
        listed = ", ".join(key.sql for key in keys)
        if keys and not scope.outer and self.chance(0.15):
            listed = f"{self.pick(['ROLLUP', 'CUBE'])} ({listed})"
        clauses = f" GROUP BY {listed}" if keys else ""
        if self.chance(0.25):
            clauses += f" HAVING {self.aggregate('int', scope)} {self.pick(COMPARISONS)} {self.value('int', above, 1)}"
        return items, clauses

    def call(self, kind, scope):
        """An aggregate of this kind that reads a column of the scope's own, if there is one."""
        values = [column for column in scope.own if column.kind == kind]
        if kind == "int" and (not values or self.chance(0.4)):
            return self.pick(["count(*)", f"count({self.pick(['', 'DISTINCT '])}{self.pick(scope.own).sql})"])
        if not values:
            return f"max(CASE WHEN {self.pick(scope.own).sql} IS NULL THEN {self.literal(kind)} END)"
        value = self.pick(values).sql
        if kind in ("int", "float") and self.chance(0.5):
            return f"sum({self.pick(['', '', 'DISTINCT '])}{value})"
        names = ["bool_and", "bool_or"] if kind == "bool" else ["min", "max"]
        return f"{self.pick(names)}({value})"

    def aggregate(self, kind, scope):
        call = self.call(kind, scope)
        if self.chance(0.15):
            call += f" FILTER (WHERE {self.condition(Scope(scope.own, []), 0)})"
        return self.pick([call, call, call, f"coalesce({call}, {self.literal(kind)})"])

    def window(self, kind, scope):
        partition = f"PARTITION BY {self.pick(scope.own).sql} " * self.chance(0.6)
        shuffled = self.random.sample(scope.own, len(scope.own))
        total = "ORDER BY " + ", ".join(f"{column.sql} {self.direction()}" for column in shuffled)
        partial = f"ORDER BY {shuffled[0].sql} {self.direction()}"
        start = self.pick(["UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW"])
        end = self.pick(["UNBOUNDED FOLLOWING", "1 FOLLOWING", "CURRENT ROW"])
        start, end = self.pick([(start, end)] * 4 + [("3 PRECEDING", "1 PRECEDING"), ("1 FOLLOWING", "2 FOLLOWING")])
        rows = f"{total} ROWS BETWEEN {start} AND {end}"
        value = self.value(kind, Scope(scope.own, []), 0)
        forms = [
            (self.call(kind, scope), self.pick(["", partial, rows, rows])),
            (f"{self.pick(['lag', 'lead'])}({value}{self.pick(['', ', 2'])})", total),
            (f"{self.pick(['first_value', 'last_value'])}({value})", rows),
        ]
        if shuffled[0].kind == "int":
            forms.append((self.call(kind, scope), f"{partial} RANGE BETWEEN {start} AND {end}"))
        if kind == "int":
            forms += [("row_number()", total), (self.pick(["rank()", "dense_rank()"]), partial)]
        call, clauses = self.pick(forms)
        return f"CAST({call} OVER ({partition}{clauses}) AS {NAMES[kind]})"

    def table(self, outer):
        alias = self.alias()
        if self.spend(0.25):
            kinds = self.kinds()
            sql, columns = f"({self.query(kinds, outer)})", {f"c{at}": kind for at, kind in enumerate(kinds)}
        elif self.chance(0.1):
            lists = self.pick(["s.small", "(SELECT k, array_agg(v) AS list FROM s.csv GROUP BY k) AS lists"])
            sql, columns = f"(SELECT k, unnest(list) AS v FROM {lists})", {"k": "int", "v": "int"}
        else:
            sql = self.pick(list(self.tables))
            columns = self.tables[sql]
        return f"{sql} AS {alias}", [Column(f"{alias}.{name}", kind) for name, kind in columns.items()]

    def source(self, outer):
        sql, columns = self.table(outer)
        if sql.startswith("s.small ") and self.chance(0.25):
            alias = self.alias()
            sql += f" CROSS JOIN UNNEST({sql.split()[-1]}.list) AS {alias} (item)"
            columns.append(Column(f"{alias}.item", "int"))
        if self.spend(0.08):
            return self.join_using(sql, columns, outer)
        while self.spend(0.35):
            if self.chance(0.15):
                kinds, alias = self.kinds(), self.alias()
                query = self.query(kinds, columns + outer)
                sql += f" {self.pick(JOINS[:2])} LATERAL ({query}) AS {alias} ON true"
                columns = columns + [Column(f"{alias}.c{at}", kind) for at, kind in enumerate(kinds)]
                continue
            right, added = self.table(outer)
            kind = self.pick([*JOINS, *JOINS, "CROSS JOIN", "LEFT SEMI JOIN", "LEFT ANTI JOIN"])
            tests = [self.link(added, columns) for _ in range(self.pick([1, 1, 2]))]
            if self.chance(0.3):
                tests.append(self.condition(Scope(self.pick([added, columns, added + columns]), outer), 1))
            on = " ON " + self.pick([" AND ", " AND ", " OR "]).join(tests)
            sql += f" {kind} {right}{on * (kind != 'CROSS JOIN')}"
            columns = columns + added * ("SEMI" not in kind and "ANTI" not in kind)
        return sql, columns

    def join_using(self, sql, columns, outer):
        """Joins by the column `k`, whose bare name then means the merged key."""
        if "UNNEST" in sql or not any(column.sql.endswith(".k") for column in columns):
            return sql, columns
        for _ in range(self.pick([1, 1, 2])):
            alias, table = self.alias(), self.pick(list(TABLES))
            if self.chance(0.3):
                sql += f" NATURAL {self.pick(JOINS)} (SELECT k, id AS {alias}_id FROM {table}) AS {alias}"
                columns = [*columns, Column(f"{alias}_id", "int")]
            else:
                sql += f" {self.pick(JOINS)} {table} AS {alias} USING (k)"
                columns = [*columns, Column(f"{alias}.k", "int"), Column(f"{alias}.s", "text")]
        alias = self.alias()
        items = ", ".join(f"{column.sql} AS c{at}" for at, column in enumerate(columns))
        named = [Column(f"{alias}.c{at}", column.kind) for at, column in enumerate(columns)]
        where = f" WHERE k {self.pick(COMPARISONS)} 2" * self.chance(0.3)
        return f"(SELECT k, {items} FROM {sql}{where}) AS {alias}", [Column(f"{alias}.k", "int")] * 3 + named

    def link(self, ours, theirs):
        """A test of a column of one side against one of the other."""
        pairs = [(a, b) for a in ours for b in theirs if a.kind == b.kind or {a.kind, b.kind} == {"date", "time"}]
        if not pairs:
            return f"({self.pick(ours).sql} IS NULL) = ({self.pick(theirs).sql} IS NULL)"
        a, b = self.pick(pairs)
        if a.kind in ("int", "time") and self.chance(0.15):
            a = Column(f"CAST({a.sql} AS {'INT' if a.kind == 'int' else 'DATE'})", a.kind)
        elif a.kind == b.kind == "time" and self.chance(0.15):
            return f"({a.sql} - {b.sql} {self.pick(COMPARISONS)} INTERVAL '{self.pick(['1 day', '18 hours'])}')"
        return f"({a.sql} {self.pick(['='] * 6 + ['IS NOT DISTINCT FROM'] * 2 + COMPARISONS)} {b.sql})"

    def literal(self, kind):
        return f"CAST(NULL AS {NAMES[kind]})" if self.chance(0.08) else self.pick(LITERALS[kind])

    def value(self, kind, scope, depth):
        if depth and self.spend(0.1):
            outer = scope.own + scope.outer if self.chance(0.8) else []
            if self.chance(0.6):
                return f"({self.select([kind], outer, aggregates=True)})"
            return f"({self.body([kind], outer)} {self.order([kind])} LIMIT 1)"
        if depth and self.chance(0.35):
            a, b = (self.value(kind, scope, depth - 1) for _ in range(2))
            forms = [f"coalesce({a}, {b})", f"nullif({a}, {b})"]
            if kind == "bool" or self.chance(0.3):
                test = self.condition(scope, depth - 1)
                return self.pick([test if kind == "bool" else a, f"CASE WHEN {test} THEN {a} ELSE {b} END"])
            forms += {
                "int": [f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"abs({a})", f"greatest({a}, {b})"],
                "text": [f"({a} || {b})", f"upper({a})"],
                "float": [f"({a} + {b})", f"least({a}, {b})"],
                "date": [f"CAST({self.value('time', scope, 0)} AS DATE)"],
                "time": [f"date_trunc('month', {a})", f"coalesce({a}, {self.value('date', scope, 0)})"],
            }[kind]
            return self.pick(forms)
        columns = scope.outer if self.chance(0.15) else scope.own
        columns = [column for column in columns if column.kind == kind]
        return self.pick(columns).sql if columns and self.chance(0.85) else self.literal(kind)

    def condition(self, scope, depth):
        kind = self.pick(KINDS)
        negated = "NOT " * self.chance(0.4)
        if depth and self.spend(0.35):
            outer = scope.own + scope.outer if self.chance(0.65) else []
            value, query = self.value(kind, scope, 0), self.query([kind], outer)
            quantified = f"{value} {self.pick(COMPARISONS)} {self.pick(['ANY', 'ALL'])}"
            test = self.pick([f"{negated}EXISTS", f"{value} {negated}IN", f"{value} {negated}IN", quantified])
            return f"({test} (SELECT * FROM ({query}) AS {self.alias()}))" if query[0] == "(" else f"({test} ({query}))"
        if depth and self.spend(0.03):
            kinds = [kind, self.pick(KINDS)]
            row = ", ".join(self.value(kind, scope, 0) for kind in kinds)
            return f"(({row}) {negated}IN ({self.select(kinds, [])}))"
        if scope.own and self.chance(0.15):
            column = self.pick(scope.own)
            return f"({column.sql} = {self.literal(column.kind)})"
        if depth and self.chance(0.35):
            a, b = (self.condition(scope, depth - 1) for _ in range(2))
            return self.pick([f"({a} AND {b})", f"({a} OR {b})", f"({a} OR {b})", f"(NOT {a})", f"({a} IS NOT TRUE)"])
        a, b = (self.value(kind, scope, max(depth - 1, 0)) for _ in range(2))
        lists = [", ".join(self.literal(kind) for _ in range(self.pick([1, 2, 4]))) for _ in range(2)]
        forms = [
            f"{a} {self.pick(COMPARISONS)} {b}",
            f"{a} {self.pick(COMPARISONS)} {self.literal(kind)}",
            f"{a} IS {negated}NULL",
            f"{a} IS {negated}DISTINCT FROM {b}",
            f"{a} {negated}IN ({lists[0]})",
            f"{a} {negated}IN ({lists[0]}) {self.pick(['AND', 'OR'])} {a} {negated}IN ({lists[1]})",
            f"{a} {negated}BETWEEN {self.literal(kind)} AND {b}",
        ]
        if kind == "text":
            forms.append(f"{a} {negated}LIKE '{self.pick(['a%', '%b', '%', '_'])}'")
        return f"({self.pick(forms)})"
