import pytest
from support import hep


@pytest.mark.slow
def test_a_fit_on_master_ignores_dev_until_it_is_promoted(project, data):
    def land(name, seed):
        columns = hep.candidates(seed=seed)
        hep.write_tree(project / name, columns)
        data(f"put file ntuples@dev:2016/{name} -f {name}")
        return int(((columns["B_M"] >= 5000) & (columns["B_M"] <= 5700)).sum())

    def promote():
        data("create branch ntuples@master --head dev")
        return {"ntuples@master": data.raw("inspect commit ntuples@master")[0]["id"]}

    def result():
        found = hep.results(project)
        return found["events"], found["provenance"]["commits"]

    data("create repo ntuples")
    first, commits = land("a.root", 1), promote()
    hep.run(project, hep.PLAIN | {"samples": {"data": "repo://ntuples@master/{year}/*.root"}})
    assert result() == (first, commits)

    second = land("b.root", 2)
    assert hep.run(project) == set()
    assert result() == (first, commits)

    commits = promote()
    ran = hep.run(project)
    assert result() == (first + second, commits)
    assert len([key for key in ran if key.startswith("Preselect")]) == 1
