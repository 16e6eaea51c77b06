"""Time jaxprob beside its peers, and print the ratios, worst first."""

import argparse
import json
import re
from importlib import import_module

from benchmarks.harness import ROOT, markdown
from benchmarks.speed import tables
from benchmarks.speed.job import TOPICS, jobs_in
from benchmarks.speed.race import race

RESULTS, PAGE = ROOT / ".peers" / "speed", ROOT / "docs" / "performance.md"
SLOWEST_CALLS = 25
WITHOUT_PEERS = {
    "commands": ("commands", "measure"),
    "fleet": ("commands", "measure_growth"),
    "calls": ("calls", "measure"),
}


def jobs(names):
    """Those of some topics, or named in full."""
    topics = dict.fromkeys(name.split(".")[0] for name in names if name not in WITHOUT_PEERS)
    found = (pair for topic in topics for pair in jobs_in(topic).items())
    return {key: job for key, job in found if key in names or key.split(".")[0] in names}


def all_tables(names, results):
    races = [(job, results[key]) for key, job in jobs(names).items()]
    against_peers = {
        "large": tables.warm_table(races, slow=True),
        "small": tables.warm_table(races, slow=False),
        "interfaces": tables.interface_table(races),
        "growth": tables.growth_table(races),
    }
    alone = {name: tables.rounded(results[name]) for name in WITHOUT_PEERS if name in names}
    return {name: markdown(rows) for name, rows in (against_peers | alone).items() if rows}


def write_page():
    """Put the latest result of every job in the manual."""
    results = {file.stem: json.loads(file.read_text()) for file in RESULTS.glob("*.json")}
    results["calls"] = results["calls"][:SLOWEST_CALLS]
    text = PAGE.read_text()
    for name, table in all_tables([*TOPICS, *WITHOUT_PEERS], results).items():
        between = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
        text = re.sub(between, lambda _, table=table: f"\n{table}\n\n", text, count=1)
    PAGE.write_text(text)


def measure(names, alone):
    for key, job in jobs(names).items():
        yield key, race(key, job, peers=not alone, growth=not alone)
    for name, (module, function) in WITHOUT_PEERS.items():
        if name in names:
            yield name, getattr(import_module(f"benchmarks.speed.{module}"), function)()


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("names", nargs="*", help="topics, or jobs such as calibration.Ece")
    parser.add_argument("--alone", action="store_true", help="leave out the peers and growth")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    names, results = options.names or [*TOPICS, *WITHOUT_PEERS], {}
    RESULTS.mkdir(parents=True, exist_ok=True)
    for key, rows in measure(names, options.alone):
        results[key] = rows
        if not options.alone:
            (RESULTS / f"{key}.json").write_text(json.dumps(rows))
    print(*all_tables(names, results).values(), sep="\n\n")
    if options.write:
        write_page()


if __name__ == "__main__":
    main()
