"""Files that `output=` writes."""

import json
import stat
import zipfile
from pathlib import Path

import everwas
import pyarrow.csv
import pyarrow.ipc
import pyarrow.parquet
from support import FAILS_LATE, Case

SQL = "SELECT 1 AS id, 'Köln' AS town"
ROWS = [{"id": 1, "town": "Köln"}]


class Output(Case):
    def test_the_extension_gives_the_format(self):
        readers = {
            "a.CSV": lambda file: pyarrow.csv.read_csv(file).to_pylist(),
            "a.json": lambda file: json.loads(Path(file).read_bytes()),
            "a.parquet": lambda file: pyarrow.parquet.read_table(file).to_pylist(),
            "a.arrows": lambda file: pyarrow.ipc.open_stream(Path(file).read_bytes()).read_all().to_pylist(),
        }
        for file, read in readers.items():
            with self.subTest(file):
                self.assertIsNone(everwas.Project().query(SQL, output=file))
                self.assertEqual(read(file), ROWS)

    def test_a_workbook_is_whole_and_can_be_read_as_a_source(self):
        file = self.root / "sources/raw/towns.xlsx"
        file.parent.mkdir(parents=True)
        everwas.Project().query(SQL, output=file)
        with zipfile.ZipFile(file) as workbook:
            self.assertIsNone(workbook.testzip())
        self.assertEqual(everwas.Project().query("SELECT id, town FROM raw.towns").to_pylist(), ROWS)

    def test_the_format_can_be_named(self):
        project = everwas.Project()
        project.query(SQL, output="a.txt", format="csv")
        self.assertEqual(Path("a.txt").read_text(), "id,town\n1,Köln\n")
        wrong = [
            {"output": "b.txt"},
            {"output": "b.csv", "stream": True},
            {"output": "b", "format": "x"},
            {"format": "csv"},
        ]
        for options in wrong:
            self.assertRaises(ValueError, project.query, SQL, **options)

    def test_questions_and_the_report_write_files(self):
        project = self.dated_project()
        project.run()
        project.as_of("crm.people", "2024-03-01", output="then.csv")
        project.history("crm.people", 3, output="key.csv")
        project.diff("crm.people", "2024-03-01", "2024-03-02", output="diff.csv")
        self.assertEqual([pyarrow.csv.read_csv(f"{it}.csv").num_rows for it in ("then", "key", "diff")], [2, 1, 3])
        project.report("crm.*", output="report.html")
        self.assertIn("crm.people", Path("report.html").read_text())
        self.assertRaisesRegex(ValueError, "earlier report", project.report, output="then.csv")

    def test_a_file_is_replaced_whole_or_not_at_all(self):
        file, link = self.root / "a.csv", self.root / "link.csv"
        file.write_text("old")
        file.chmod(0o600)
        link.symlink_to(file)
        self.assertRaises(everwas.InputError, everwas.Project().query, FAILS_LATE, output=link)
        self.assertEqual((file.read_text(), sorted(self.root.iterdir())), ("old", [file, link]))
        everwas.Project().query(SQL, output=link)
        self.assertEqual((file.read_text(), stat.S_IMODE(file.stat().st_mode)), ("id,town\n1,Köln\n", 0o600))

    def test_an_error_names_the_file_that_was_asked_for(self):
        with self.assertRaises(FileNotFoundError) as caught:
            everwas.Project().query(SQL, output="missing/a.csv")
        self.assertEqual(caught.exception.filename, "missing/a.csv")

    def test_a_pipe_is_written_to(self):
        program = "import everwas; everwas.Project().query('SELECT 1 AS a', output='/dev/stdout', format='csv')"
        self.assertEqual(self.python(program), "a\n1\n")
