"""Spectra and PDFs of passive scalars."""

import numpy as np
import pytest

import fluidshard as fs

MODEL = fs.Model(fs.Grid(32), fs.Euler(scalars="Dye"))


def stripes(at):
    return fs.Gas(rho=2, p=1, scalars={"Dye": 0.5 + 0.2 * np.sin(6 * np.pi * at.x)})


def check(spectrum, pdf):
    assert spectrum.power[3] * spectrum.dk == pytest.approx(0.02)
    assert (pdf.mean, pdf.std) == pytest.approx((0.5, 0.02**0.5))


def test_of_states_files_and_runs(tmp_path):
    measure = fs.Statistics([0.01], spectra="Dye", pdfs={"field": "dye", "weight": "mass"})
    state = fs.run(
        MODEL, stripes, until=0.01, directory=tmp_path, snapshots=[measure, [0.01]]
    ).state
    run = fs.open(tmp_path)
    for data in (state, run.snapshots[-1], run.checkpoints[-1]):
        check(fs.spectrum(data, "Dye"), fs.pdf(data, "dye"))
    check(run.statistics[-1].spectra["Dye"], run.statistics[-1].pdfs["Dye_by_mass"])


def test_an_unknown_name_is_refused_before_a_run_starts(tmp_path):
    with pytest.raises(ValueError, match=r"unknown field 'ink'.*Dye"):
        fs.pdf(MODEL.state(stripes), "ink")
    with pytest.raises(ValueError, match=r"unknown field 'ink'.*Dye"):
        fs.run(
            MODEL, stripes, until=1, directory=tmp_path, snapshots=fs.Statistics([1], pdfs="ink")
        )
    assert not list(tmp_path.iterdir())
