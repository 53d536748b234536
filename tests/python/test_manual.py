"""The examples of the manual run as they are."""

import re
from pathlib import Path

from support import Case


class Manual(Case):
    def test_the_examples_run_one_after_the_other(self):
        manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
        examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
        self.assertEqual(self.python("\n".join(examples)).splitlines()[0], "1")
