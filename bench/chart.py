"""usage: chart.py RESULTS.json > docs/performance.svg. Draws the main workloads, each to its own scale."""

import json
import sys
from pathlib import Path

WORKLOADS = ("daily-csv", "daily-uncast", "daily", "daily-time", "replay", "first", "window")
TOOLS = {
    "everwas": ("everwas", "#0b7285"),
    "duckdb": ("DuckDB, tuned", "#868e96"),
    "delta-rs": ("delta-rs", "#adb5bd"),
    "sqlmesh": ("SQLMesh", "#ced4da"),
}
LEFT, WIDTH, ROW = 210, 440, 22


def main(results: dict[str, dict[str, float]]) -> None:
    parts, y = [], 16
    for workload in (name for name in WORKLOADS if name in results):
        parts.append(f'<text x="16" y="{y + 14}" font-weight="bold">{workload}</text>')
        for tool, seconds in results[workload].items():
            (label, colour), length = TOOLS[tool], WIDTH * seconds / max(results[workload].values())
            parts.append(f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{label}</text>')
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="{ROW - 4}" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + length + 6:.1f}" y="{y + 14}">{seconds:.2f} s</text>')
            y += ROW
        y += 14
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{y}" font-family="sans-serif" font-size="13">')
    print('<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
