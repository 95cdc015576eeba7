"""A scaling study on disk, and the reports that are made of it."""

import json
import os
import sys
from pathlib import Path

from fluidshard.io.format import write_text
from fluidshard.studies import results, tables
from fluidshard.studies.plan import REPORTS, Plan
from fluidshard.studies.projection import Network, Projector, Record
from fluidshard.studies.recipe import Recipe

USUAL = Network()


class Study:
    """Collects the runs that have finished, and writes the JSON, the table and the pictures.

    Print it, or read `series` and `projection`, which are what the JSON holds. A projection loads
    the study's pickled model, so collect only studies that you trust.

    Args:
        directory: Where `scale` put it.
        network: What the projection assumes; None for no projection.
    """

    def __init__(self, directory: str | os.PathLike[str], network: Network | None = USUAL) -> None:
        self.directory = Path(directory).expanduser().absolute()
        plan = Plan.load(self.directory)
        self.series = results.gathered(plan)
        report = {"title": plan.title, "threads": plan.threads, "series": self.series}
        done = tables.runs(report)
        self.projection = self._project(plan, network) if network and done else {}
        report["projection"] = self.projection
        self.failed = [run["name"] for run in tables.runs(report, "failed")]
        self.pending = [run["name"] for run in tables.runs(report, "pending")]
        self.agree = all(run["answer"] != results.DIFFERS for run in done)
        self.text = tables.written(report)
        self.files = self._save(report)

    def __repr__(self) -> str:
        return self.text

    def _project(self, plan: Plan, network: Network) -> Record:
        sys.path += [path for path in plan.path if path not in sys.path]
        try:
            projector = Projector(Recipe.load(plan.recipe), network)
            curves = [
                curve
                for series, found in zip(plan.series, self.series, strict=True)
                for curve in projector.curves(series, found["points"])
            ]
        except Exception as error:  # of the user's code, which must not cost the measurements
            return {"failed": f"{type(error).__name__}: {error}"}
        if not curves:
            return {"failed": "it needs a run on ShardMap or MPI with a core for each worker"}
        numbers = {"latency": network.latency, "bandwidth": network.bandwidth}
        return {"network": str(network), **numbers, "curves": curves}

    def _save(self, report: Record) -> list[Path]:
        paths = data, table, picture, outlook = [self.directory / name for name in REPORTS]
        write_text(data, json.dumps(report, indent=1))
        write_text(table, self.text + "\n")
        outlook.unlink(missing_ok=True)
        if tables.runs(report):
            from fluidshard.studies import figures

            figures.measured(report).savefig(picture)
            if "curves" in self.projection:
                figures.projected(report).savefig(outlook)
        return [path for path in paths if path.exists()]
