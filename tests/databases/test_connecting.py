"""Settings, drivers and passwords. The harness fails any command that shows the password."""

from databases import PASSWORD, POSTGRES, Duckdb, Sqlite, server
from harness import Case, Project, on

TRACK = ("track", "--database", "db")


class Settings(Case):
    def complaint(self, settings):
        with Project() as project:
            for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "ADBC_DRIVER_PATH", "LD_LIBRARY_PATH", "XDG_CONFIG_HOME"):
                project.variables.pop(name, None)
            project.variables |= {"HOME": str(project.root), "URL": server().url("postgres"), "EMPTY": ""}
            for file in ("a.sqlite", "a.duckdb", "a.db"):
                project.write(file, "")
            project.configure(f"[databases.db]\n{settings}")
            return project.fail(*TRACK)

    def test_a_missing_driver_says_how_to_install_it(self):
        for settings, phrase in [
            ('path = "a.sqlite"', "pip install adbc-driver-sqlite"),
            ('path = "a.duckdb"', "conda install -c conda-forge libduckdb"),
            ('url_env = "URL"\ndriver = "postgresql"', "pip install adbc-driver-postgresql"),
            ('path = "a.db"\ndriver = "lib/gone.so"', "cannot load the driver"),
        ]:
            with self.subTest(settings):
                self.assertIn(phrase, self.complaint(settings))

    def test_a_mistake_is_named_without_the_url(self):
        url = server().url("postgres")
        for settings, phrase in [
            ("", "no `url_env` and no `path`"),
            ('path = "a.db"', "set `driver"),
            ('path = "a.sqlite"\nurl_env = "URL"', "both set"),
            ('url_env = "EMPTY"', "`EMPTY` is not set"),
            (f'url_env = "{url}"', "not the name of an environment variable"),
            (f'path = "{url}"', "`path` is a URL"),
            (f'url = "{url}"', "`url_env`"),
            (f"url_env = {url}", "everwas.toml"),
        ]:
            with self.subTest(phrase):
                self.assertIn(phrase, self.complaint(settings))

    def test_a_path_may_hold_the_signs_of_a_uri(self):
        for kind in (Sqlite, Duckdb):
            with self.subTest(kind.__name__), Project() as project:
                db = kind(project.root, "a b#%41&é")
                project.configure(f"[databases.db]\n{db.settings}")
                project.load({"id": [1]})
                project.publish()
                self.assertEqual(db.published("m.t"), [(1,)])


class Passwords(Case):
    @on(*POSTGRES)
    def test_a_failed_connection_does_not_show_it(self, project, db):
        project.load({"id": [1]})
        for url in [
            db.url(password=f"{PASSWORD}-wrong"),
            db.url(password=f"{PASSWORD}%zz"),
            db.url(password=f"%68{PASSWORD[1:]}%21"),
            f"{db.url()}_missing",
            f"{db.url()}?unknown=1",
            f"{db.url()}?password={PASSWORD}=x",
        ]:
            project.variables[db.variable] = url
            for command in (TRACK, ("publish", "--to", "db", "--json")):
                said = project.fail(*command, "--verbose")
                self.assertIn("the database `db`", said)
                self.assertNotIn(PASSWORD[1:], said)

    @on(*POSTGRES)
    def test_no_output_and_no_file_holds_it(self, project, db):
        db.execute("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
        self.assertIn("no database", project.fail("track", "--database", db.url()))
        for command in (TRACK, ("publish", "--to", "db"), ("plan",), ("ls",), ("report", "-o", "report.html")):
            project.run(*command, "--verbose")
        files = [file for file in project.root.rglob("*") if file.is_file()]
        self.assertEqual([file for file in files if PASSWORD.encode() in file.read_bytes()], [])
        self.assertNotIn(PASSWORD, str(db.rows("SELECT * FROM history._everwas_published")))
