"""A target of 20 million rows in Parquet files, against the same rows in memory. Run: python benchmarks/partitions.py

It needs the extra `dask`, Linux, 2 GB of disk and, for the run in memory, 12 GB. Each run is a process of its own.
"""

import json
import os
import subprocess
import sys
import time
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

FILES, ROWS = 40, 500_000
ESTIMATE = ["estimate", "--label", "y", "--proba", "0=p_0", "1=p_1", "--json", "--"]
IN_MEMORY = (
    "import json, sys, pandas, sjs_opt; source, target = map(pandas.read_parquet, sys.argv[1:]);"
    "print(json.dumps(sjs_opt.estimate(source, target, label='y', proba={0: 'p_0', 1: 'p_1'}).to_dict()))"
)


def write_tables(folder: Path) -> None:
    from sjs_opt.simulate import Population

    population = Population("joint", features=21, numeric=7, seed=1)
    (folder / "target").mkdir()
    for number in range(FILES):
        pair = population.draw(5000, ROWS, number)
        pair.target.to_parquet(folder / "target" / f"{number}.parquet", index=False)
    pair.source.to_parquet(folder / "source.parquet")


def measure(name: str, arguments: list[str]) -> dict:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{name}: {seconds:.0f} s, {busy:.0f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GiB at the peak")
    return json.loads(output)


def disagreement(found: dict, reference: dict) -> float:
    """The largest difference in an estimate, as a share of its interval's half-width."""
    return max(
        2 * abs(found[part][name]["estimate"] - entry["estimate"]) / (entry["upper"] - entry["lower"])
        for part in ("priors", "metrics")
        for name, entry in reference[part].items()
    )


def main() -> None:
    with TemporaryDirectory() as temporary:
        # In a process of its own, since a child's peak memory starts from its parent's.
        writer = get_context("spawn").Process(target=write_tables, args=(Path(temporary),))
        writer.start()
        writer.join()
        tables = [f"{temporary}/source.parquet", f"{temporary}/target"]
        reference = measure("in memory", ["-c", IN_MEMORY, *tables])
        runs = {"partitions": measure("partitions", ["-m", "sjs_opt", *ESTIMATE, *tables])}

        from distributed import Client, LocalCluster

        cluster = LocalCluster(host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None)
        with cluster, Client(cluster) as client:
            flags = ["--scheduler", cluster.scheduler_address, "--posteriors", f"{temporary}/posteriors"]
            command = ["-m", "sjs_opt", ESTIMATE[0], *flags, *ESTIMATE[1:], *tables]
            runs["cluster"] = measure("cluster, also writing posteriors", command)
            peaks = client.run(lambda: __import__("resource").getrusage(0).ru_maxrss / 2**20)
        print(f"the cluster's workers: {max(peaks.values()):.2f} GiB at the peak")
    for name, found in runs.items():
        print(f"{name}: within {disagreement(found, reference):.1g} half-widths of the answer in memory")


if __name__ == "__main__":
    main()
