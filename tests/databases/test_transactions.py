"""A published table has its old rows or its new ones, whatever fails and whoever else is at work."""

import json
import re
import signal
from collections import Counter

from databases import FILES, TARGETS, Duckdb, Postgres
from harness import UPSERT, Case, on

PUBLISH = ("publish", "--to", "db")
OLD = {"id": list(range(2000)), "v": list(range(2000))}
SOME_CHANGED = OLD | {"v": [-v if v % 2 else v for v in OLD["v"]]}
ALL_CHANGED = OLD | {"v": [v + 0x10000 for v in OLD["v"]]}
OTHER_TYPE = OLD | {"v": [f"text {v}" for v in OLD["v"]]}


def rows(columns):
    return list(zip(*columns.values(), strict=True))


class Kills(Case):
    """`strace` sends SIGKILL as everwas is about to make a chosen system call on the database."""

    def traced(self, project, db, *options):
        if isinstance(db, Postgres):
            calls = ["-e", "trace=sendto"]
        else:
            files = [f"--trace-path={db.file}{ending}" for ending in ("", "-journal", ".wal")]
            calls = ["-e", "trace=write,pwrite64,fsync,fdatasync,unlink", *files]
        return project.start(*PUBLISH, under=["strace", "-fqq", "-o", project.root / "trace", *calls, *options])

    def moments(self, project, db):
        """Publishes, and gives some of the calls that it took, each as its name and its number in its thread."""
        project.finish(self.traced(project, db), 0)
        counts, calls = Counter(), []
        for thread, call in re.findall(r"^(\d+) +(\w+)\(", (project.root / "trace").read_text(), re.MULTILINE):
            counts[thread, call] += 1
            calls.append((call, counts[thread, call]))
        return [calls[at] for at in (len(calls) // 2, len(calls) * 3 // 4, -3, -1)]

    def survives_kills(self, project, db, new):
        project.load(OLD)
        project.publish()
        project.load(new)
        had, wanted = rows(new), rows(OLD)
        moments = self.moments(project, db)
        steps = ["undo", "redo"]
        project.run("undo", "m.t")
        kills = 0
        for call, number in moments:
            process = self.traced(project, db, "-e", f"inject={call}:signal=KILL:when={number}")
            project.finish(process, 0, -signal.SIGKILL)
            kills += process.returncode != 0
            if isinstance(db, Postgres):
                db.wait_for_others(0, "true")
            if isinstance(db, Duckdb):
                # DuckDB 2 cannot read the log that DuckDB 1 leaves if two checkpoints in a row are cut off.
                db.execute("CHECKPOINT")
            found = db.published("m.t")
            if Counter(found) == Counter(wanted):
                had, wanted = wanted, had
                steps.reverse()
                project.run(steps[0], "m.t")
            else:
                self.assert_rows(found, had)
        self.assertGreaterEqual(kills, 2)
        # There is no need to compare, as the record has stayed true to the table.
        self.assert_has(project.publish(), status="changed", compared=False)
        self.assert_rows(db.published("m.t"), wanted)

    @on(*TARGETS)
    def test_while_rows_are_changed(self, project, db):
        self.survives_kills(project, db, SOME_CHANGED)

    @on(*TARGETS)
    def test_while_the_table_is_made_again(self, project, db):
        self.survives_kills(project, db, OTHER_TYPE)

    @on(Duckdb)
    def test_while_the_file_is_made(self, project, db):
        project.load(OLD)
        strace = ["strace", "-fqq", "-e", "trace=pwrite64", "-e", "inject=pwrite64:signal=KILL:when=1"]
        project.finish(project.start(*PUBLISH, under=strace), -signal.SIGKILL)
        self.assert_has(project.publish(), status="changed")
        self.assert_rows(db.published("m.t"), rows(OLD))


class Failures(Case):
    @on(*TARGETS)
    def test_an_insert_that_fails_takes_back_the_deletes(self, project, db):
        project.load(OLD, UPSERT)
        project.publish()
        db.execute(f"CREATE UNIQUE INDEX only_once ON {db.table('m.t')} (v)")
        project.load({"id": [1, 2], "v": [-1, 5]}, UPSERT)
        project.load({"id": [1]}, name="u")
        said = project.fail(*PUBLISH)
        self.assert_rows(db.published("m.t"), rows(OLD))
        self.assertEqual(db.published("m.u"), [(1,)])

        project.load({"id": [2], "v": [-2]}, UPSERT)
        self.assert_has(project.publish("m.t"), inserted=2, deleted=2, compared=False)
        self.assert_rows(db.published("m.t"), [(key, -v if key in (1, 2) else v) for key, v in rows(OLD)])
        self.assertRegex(said, "(?i)unique|duplicate")

    @on(Postgres)
    def test_a_refused_value_takes_back_the_drop_of_the_table(self, project, db):
        project.load(OLD)
        project.publish()
        project.load({"other": ["\0"]})
        self.assertIn("NUL", project.fail(*PUBLISH))
        self.assert_rows(db.published("m.t"), rows(OLD))

    @on(Postgres)
    def test_a_commit_that_fails_is_reported(self, project, db):
        project.load(OLD, UPSERT)
        project.publish()
        db.execute("ALTER TABLE m.t ADD CONSTRAINT only_once UNIQUE (v) INITIALLY DEFERRED")
        project.load({"id": [1], "v": [5]}, UPSERT)
        self.assertIn("only_once", project.fail(*PUBLISH))
        self.assert_rows(db.published("m.t"), rows(OLD))


class Readers(Case):
    @on(Postgres)
    def test_a_reader_with_an_older_snapshot_never_finds_the_table_empty(self, project, db):
        project.load(OLD)
        project.publish()
        reader = db.session()
        # A table that is made again has no old rows to show.
        for new, seen in [(SOME_CHANGED, OLD), (ALL_CHANGED, SOME_CHANGED), (OTHER_TYPE, OTHER_TYPE)]:
            project.load(new)
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
            project.publish()
            self.assert_rows(reader.rows("SELECT * FROM m.t"), rows(seen))
            reader.execute("COMMIT")
            self.assert_rows(db.published("m.t"), rows(new))


class TwoPublishers(Case):
    @on(Postgres)
    def test_they_take_turns_in_postgres(self, project, db):
        blocker = db.session()
        for new, obstacle in [(OLD, "CREATE SCHEMA m"), (SOME_CHANGED, "LOCK m.t")]:
            project.load(new, UPSERT)
            blocker.execute("BEGIN", obstacle)
            both = [project.start(*PUBLISH, "--json") for _ in range(2)]
            db.wait_for_blocked(2)
            blocker.execute("ROLLBACK")
            reports = [json.loads(project.finish(process, 0)[0])["models"][0] for process in both]
            self.assertCountEqual([report["status"] for report in reports], ["changed", "unchanged"])
            self.assert_rows(db.published("m.t"), rows(new))

    @on(*FILES)
    def test_one_of_them_sends_the_rows_to_a_file(self, project, db):
        for new in (OLD, SOME_CHANGED):
            project.load(new, UPSERT)
            statuses = []
            for process in [project.start(*PUBLISH, "--json") for _ in range(2)]:
                output, errors = project.finish(process, 0, 1)
                if process.returncode:
                    self.assertIn("lock", errors)
                else:
                    statuses.append(json.loads(output)["models"][0]["status"])
            self.assertEqual(statuses.count("changed"), 1)
            self.assert_rows(db.published("m.t"), rows(new))
