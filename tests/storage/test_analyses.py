"""The shipped analyses, with their data on servers."""

import io

import pytest
import yaml

pytestmark = [pytest.mark.server, pytest.mark.slow]


def test_fit_results_from_xrootd(project, place_on, relay_to, reference_data):
    place = place_on("root")
    files = sorted(reference_data.glob("hep/lhcb_Zmumu_batch_*.root"))
    for file in files:
        place.write(f"2016/{file.name}", file.read_bytes())
    place.age()
    relay = relay_to(place)
    project.write(
        "z.yml",
        f"""
        years: [2016]
        samples:
          data: {project.env["PLACE"]}/{{year}}/*.root
        preselection: muon1_PT > 20000 && muon2_PT > 20000
        define:
          mass: Z_M / 1000
        fit:
          observable: mass
          range: [60, 120]
          signal: {{shape: voigtian, width: 2.4955}}
        """,
    )
    project.luigi("FitResults", "--config", "z.yml")
    results = yaml.safe_load(project.read("results/fit_results.yml"))
    assert results["events"] == 5373
    assert results["parameters"]["signal_yield"]["value"] == pytest.approx(4791.8, abs=3)
    assert results["parameters"]["mean"]["value"] == pytest.approx(90.945, abs=0.005)
    assert 0 < relay.received < sum(file.stat().st_size for file in files) / 4
    assert not project.ran("FitResults", "--config", "z.yml")
    place.delete(f"2016/{files[0].name}")
    assert "is no longer used" in project.luigi("FitResults", "--config", "z.yml", "--dry-run").text


def test_a_query_fetches_only_its_branches_and_writes_to_a_server(project, place, relay_to, tmp_path):
    import numpy as np
    import pyarrow.parquet
    import uproot

    with uproot.recreate(tmp_path / "events.root") as file:
        file.mktree("Events", {"n": "int64", "bulk": ("float64", (500,))})
        file["Events"].extend({"n": np.arange(2000), "bulk": np.random.default_rng(0).random((2000, 500))})
    place.write("events.root", (tmp_path / "events.root").read_bytes())
    place.age()
    relay, url = relay_to(place), project.env["PLACE"]
    project.greenpipe(
        "query", "Where(lambda e: e.n > 1997).Select(lambda e: e.n)", f"{url}/*.root", "-o", f"{url}/n.parquet"
    )
    assert pyarrow.parquet.read_table(io.BytesIO(place.read("n.parquet"))).column(0).to_pylist() == [1998, 1999]
    assert 0 < relay.received < (tmp_path / "events.root").stat().st_size / 10


def test_temperature_range_from_s3(project, place_on):
    import pyarrow.parquet

    def station(name, high):
        rows = [
            f"{name}200001{element}{value:5}   " + "-9999   " * 30 for element, value in [("TMAX", high), ("TMIN", -5)]
        ]
        place.write(f"ghcn/{name}.dly", "\n".join([*rows, ""]).encode())

    def ranges():
        project.luigi("TemperatureRange", "--source", f"{place.url}/ghcn", "--name", "remote")
        return pyarrow.parquet.read_table(project / "results/tdiff-remote.parquet")["t_range"].to_pylist()

    place = place_on("s3")
    station("GM000010962", 100)
    station("USW00094728", 200)
    assert ranges() == [105, 205]
    station("USW00094728", 300)
    assert ranges() == [105, 305]
