"""Stations in a bucket give the same answer, and only those that changed are fetched again."""

import gzip
import random
import uuid

import pytest
from climate.observations import STATIONS, by_station, csv_rows, expected, random_observations, result, tar, text

FOUND = random_observations(random.Random(6), months=30)


@pytest.mark.server
def test_a_bucket(project, service, request):
    import s3fs

    project.env.update(env := service("minio"))
    keys = {"key": env["AWS_ACCESS_KEY_ID"], "secret": env["AWS_SECRET_ACCESS_KEY"]}
    store, bucket = s3fs.S3FileSystem(endpoint_url=env["AWS_ENDPOINT_URL"], **keys), f"test-{uuid.uuid4().hex[:12]}"
    store.mkdir(bucket)
    request.addfinalizer(lambda: store.rm(bucket, recursive=True))
    files = by_station(FOUND)
    store.pipe({f"{bucket}/dly/{name}": content for name, content in files.items()})
    store.pipe(f"{bucket}/dly/again.csv", text(csv_rows(FOUND)[:3]))
    # Too large to be fetched ahead, so it is streamed.
    store.pipe(f"{bucket}/all.tar.gz", gzip.compress(tar({"readme.txt": bytes(3 << 20), **files}), 0))
    project.write("sets.yml", f"sets:\n  folder: s3://{bucket}/dly/\n  archive: s3://{bucket}/*.tar.gz\n")

    project.luigi("TemperatureRange", "--config", "sets.yml")
    assert result(project, "folder") == result(project, "archive") == expected(FOUND)
    assert project.ran("TemperatureRange", "--config", "sets.yml") == set()

    store.pipe(f"{bucket}/dly/{STATIONS[4]}.dly", b"\n")
    assert "Read 1 of 6 files" in project.luigi("TemperatureRange", "--config", "sets.yml").text
    assert result(project, "folder").keys() == expected(FOUND).keys() - {STATIONS[4]} != expected(FOUND).keys()
