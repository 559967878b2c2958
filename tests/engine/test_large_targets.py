"""Targets past the search's sample size: in memory, as Parquet files, and on a cluster."""

import numpy as np
import pandas as pd
import pytest
from outcomes import numbers

import sjs_opt
from sjs_opt import simulate


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr("sjs_opt.inference.reference.sample_size", lambda source: 10 * source.total)


def write_parts(target, folder, parts=5):
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(target)), parts)):
        target.iloc[rows].to_parquet(folder / f"{number}.parquet", index=False)
    target[:0].to_parquet(folder / "99.parquet", index=False)
    return folder


def assert_agrees(result, reference, share_of_half_width=0.1):
    assert (result.shift.kind, result.shift.features) == (reference.shift.kind, reference.shift.features)
    found, expected = numbers(result), numbers(reference)
    assert (share_of_half_width * (expected[:, 3] - expected[:, 2]) / 2 >= np.abs(found - expected).T).all()


@pytest.mark.parametrize(("method", "share"), [("auto", 0.1), ("sees-c", 0.002), ("sees-d", 1e-6), ("confusion", 1e-6)])
def test_searching_on_a_sample_and_finishing_on_all_rows_changes_little(method, share, tmp_path, request):
    pair = simulate.synthetic("joint", classes=3, signal=1.5, source_rows=2000, target_rows=40_000, seed=1)
    fitted = sjs_opt.ShiftEstimator(method=method, **pair.options).fit(pair.source)
    whole = fitted.estimate(pair.target)
    request.getfixturevalue("small_sample")
    assert_agrees(fitted.estimate(pair.target), whole, share)
    assert_agrees(fitted.estimate(write_parts(pair.target, tmp_path / "target")), whole, share)


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("kind", ["joint", "diffuse"])
def test_partitions_give_the_answer_in_memory(kind, tmp_path):
    pair = simulate.synthetic(kind, source_rows=2000, target_rows=40_000, seed=2)
    target = pair.target.assign(**{pair.label: pair.labels.where(np.arange(40_000) % 400 == 0)})
    fitted = sjs_opt.ShiftEstimator(use_target_labels=True, **pair.options).fit(pair.source)
    in_memory, partitioned = fitted.estimate(target), fitted.estimate(write_parts(target, tmp_path / "target"))
    assert_agrees(partitioned, in_memory, 1e-4)
    partitioned.write_posteriors(tmp_path / "posteriors")
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "posteriors"), in_memory.posteriors, atol=1e-6)
    np.testing.assert_allclose(partitioned.posteriors, in_memory.posteriors, atol=1e-6)


@pytest.mark.usefixtures("small_sample")
def test_rows_that_recur_in_every_partition_are_sampled_well(tmp_path):
    pair = simulate.synthetic("joint", source_rows=2000, target_rows=3000, seed=3)
    target = pd.concat([pair.target] * 20)
    fitted = sjs_opt.ShiftEstimator(**pair.options).fit(pair.source)
    assert_agrees(fitted.estimate(write_parts(target, tmp_path / "target", parts=20)), fitted.estimate(target), 1e-6)


@pytest.mark.usefixtures("small_sample")
def test_a_cluster_survives_a_lost_worker_and_reports_a_new_category(tmp_path):
    distributed = pytest.importorskip("distributed")
    frames = pytest.importorskip("dask.dataframe")
    pair = simulate.synthetic("joint", shifted=["x2"], source_rows=2000, target_rows=30_000, seed=4)
    target = pair.target.assign(x2=pair.target["x2"].astype(str).mask(np.arange(30_000) >= 29_000, "Narnia"))
    folder, marker = write_parts(target, tmp_path / "target"), tmp_path / "stopped"

    def stop_one_worker(frame):
        import os

        if "Narnia" in set(frame["x2"]) and not marker.exists():
            marker.touch()
            os._exit(1)
        return frame

    expected = sjs_opt.estimate(pair.source, target, **pair.options)
    with distributed.LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
    ) as cluster:
        pieces = frames.read_parquet(folder)
        pieces = pieces.map_partitions(stop_one_worker, meta=pieces._meta)
        result = sjs_opt.estimate(pair.source, pieces, scheduler=cluster.scheduler_address, **pair.options)
    assert marker.exists()
    assert_agrees(result, expected, 0.01)
    assert result.diagnostics.unsupported_share == pytest.approx(1 / 30)
    assert "Narnia" in set(result.cells["x2"])
