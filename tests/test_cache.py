"""Compiling once per job, and starting the next job warm."""

import json

import jax
from launch import script

from fluidshard import cache

COUNT = """
    import json, logging, jax, fluidshard as fs
    counts = {"kernels": 0, "programs": 0}

    class Counter(logging.Handler):
        def emit(self, record):
            counts["kernels"] += 1

    def listen(event, **_):
        counts["programs"] += event.endswith("cache_misses")

    log = logging.getLogger("fluidshard")
    log.addHandler(Counter())
    log.setLevel("INFO")
    jax.monitoring.register_event_listener(listen)
    problem = fs.problems.sod(40)
    model = problem.model()
    state = fs.evolve(model, model.state(problem.initial), steps=9)
    everyone, answer = model.parallel.share(counts), state.gather().rho.tolist()
    if model.parallel.process == 0:
        print(json.dumps([everyone, answer]))
"""


def job(folder, ranks=None):
    result = script(COUNT, ranks=ranks, FLUIDSHARD_CACHE=folder)
    assert "Warning" not in result.stderr
    return json.loads(result.stdout)


def test_one_of_four_ranks_compiles(tmp_path):
    (first, *others), _ = job(tmp_path, ranks=4)
    assert first["kernels"] > 0
    assert [counts["kernels"] for counts in others] == [0] * 3
    if jax.__version_info__ >= (0, 11, 2):  # before that, no program with a callback is cached
        assert first["programs"] > 0
        assert [counts["programs"] for counts in others] == [0] * 3


def test_the_next_job_is_warm_and_damage_costs_only_time(tmp_path):
    [cold], answer = job(tmp_path)
    assert min(cold.values()) > 0
    assert job(tmp_path) == [[{"kernels": 0, "programs": 0}], answer]
    for file in (file for file in tmp_path.rglob("*") if file.is_file()):
        file.write_bytes(file.read_bytes()[:-40] + b"x" * 20)
    [damaged], again = job(tmp_path)
    assert (damaged["kernels"], again) == (cold["kernels"], answer)
    (tmp_path / "file").touch()
    assert job(tmp_path / "file" / "unwritable")[1] == answer


def test_a_folder_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("FLUIDSHARD_CACHE", str(tmp_path))
    folder = cache.folder()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert cache.folder() is None
