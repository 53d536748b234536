"""DuckDB gives the answers that `cargo test` expects of the `duckdb` dialect.

With EVERWAS_TEST_FILL set, cases that have no answer yet are given DuckDB's.
"""

import os
import unittest

import duckdb
from dialect_table import differences

# everwas has no integer of 128 bits.
KINDS = {"INTEGER": "INT", "HUGEINT": "BIGINT", "VARCHAR": "STRING"}


def engine():
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'")

    def run(sql):
        try:
            relation = connection.sql(sql)
            kind = str(relation.types[0]).partition("(")[0]
            return KINDS.get(kind, kind), [row[0] for row in relation.fetchall()]
        except duckdb.Error:
            return None

    return run


class Answers(unittest.TestCase):
    maxDiff = None

    def test_are_those_of_duckdb(self):
        self.assertEqual(differences("duckdb", engine(), fill="EVERWAS_TEST_FILL" in os.environ), [])
