"""SIGINT to a process of its own, during work that would take days."""

import signal
import subprocess
import sys
import textwrap

from support import ENDLESS, PATIENCE, Case

SLOW = f"SELECT max(n % 7) AS n FROM ({ENDLESS})"

# Only another Python thread tells that the work is under way, so this also shows that such threads run meanwhile.
PROGRAM = """
import everwas, pyarrow, pyarrow.parquet, signal, threading, time

# A process that was started in the background ignores the signal.
signal.signal(signal.SIGINT, signal.default_int_handler)
project = everwas.Project()
sources = {{"raw.s": pyarrow.table({{"one": [1]}})}}
project.query("SELECT * FROM raw.s", sources=sources)

def tell(start):
    while time.process_time() < start + 0.3:
        time.sleep(0.01)
    print("busy", flush=True)

threading.Thread(target=tell, args=[time.process_time()], daemon=True).start()
try:
{work}
except KeyboardInterrupt:
    print("interrupted")
{afterwards}

# Work that went on would never leave the process idle.
used = -1
while time.process_time() > used + 0.01:
    used = time.process_time()
    time.sleep(0.1)
print(project.query("SELECT 'usable' AS a")["a"][0])
"""


class CtrlC(Case):
    def interrupt(self, work, afterwards=""):
        program = PROGRAM.format(work=textwrap.indent(work, "    "), afterwards=afterwards)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
            try:
                self.assertEqual(child.stdout.readline(), "busy\n")
                child.send_signal(signal.SIGINT)
                printed, _ = child.communicate(timeout=PATIENCE)
            finally:
                child.kill()
        self.assertEqual((child.returncode, printed), (0, "interrupted\nusable\n"))
        self.assertEqual(self.temporary_files(), [])

    def test_a_run_commits_nothing_and_deletes_its_files(self):
        project = self.project(f"MODEL (name db.m, kind FULL); SELECT one FROM raw.s CROSS JOIN ({ENDLESS})")
        self.interrupt("project.run(sources=sources)")
        self.assertEqual(list(self.root.rglob("*.parquet*")), [])
        self.assertIsNone(project.ls()[0].last_run)

    def test_a_query_that_has_given_no_row_yet(self):
        self.interrupt(f"project.query({SLOW!r})")

    def test_a_query_leaves_no_part_of_its_file(self):
        self.interrupt(f"project.query({ENDLESS!r}, output='rows.csv')")
        self.assertEqual(list(self.root.iterdir()), [])

    def test_a_stream_that_waits_for_rows_does_not_look_finished_afterwards(self):
        sql = f"{ENDLESS} WHERE value % 100000000000000 < 100000"
        self.interrupt(
            f"reader = project.query({sql!r}, stream=True)\nreader.read_all()",
            "import unittest; unittest.TestCase().assertRaisesRegex(ValueError, 'interrupted', reader.read_all)",
        )

    def test_a_stream_in_a_loop(self):
        self.interrupt(f"with project.query({ENDLESS!r}, stream=True) as reader:\n    for batch in reader: pass")
