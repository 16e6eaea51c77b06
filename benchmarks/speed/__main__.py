"""Time jaxprob beside its peers, and print the ratios, worst first."""

import argparse
import json

from benchmarks.harness import ROOT, print_table
from benchmarks.speed import tables
from benchmarks.speed.job import TOPICS, jobs_in
from benchmarks.speed.race import race

RESULTS = ROOT / ".peers" / "speed"

parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
parser.add_argument("names", nargs="*", help="topics or jobs, such as calibration.Ece")
parser.add_argument("--alone", action="store_true", help="leave out the peers and growth")
options = parser.parse_args()

results = []
for name in options.names or TOPICS:
    for key, job in jobs_in(name.split(".")[0]).items():
        if name in (key, key.split(".")[0]):
            rows = race(key, job, peers=not options.alone, growth=not options.alone)
            results.append((job, rows))
            if not options.alone:
                RESULTS.mkdir(parents=True, exist_ok=True)
                (RESULTS / f"{key}.json").write_text(json.dumps(rows))
for table in (tables.warm_table, tables.interface_table, tables.growth_table):
    if lines := table(results):
        print_table(lines)
        print()
