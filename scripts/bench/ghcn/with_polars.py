"""The two reductions in Polars. Usage: (ranges | summaries) FOLDER

A day of a row is 8 bytes, so this reads it as one integer and finds its value by arithmetic. That is several times
faster than slicing and casting text. It checks nothing, finds no dates, draws no plot, and needs one file a station.
"""

import glob
import sys
from collections.abc import Iterator

import polars as pl

FILES_AT_ONCE = 160
DAYS = 31
NO_ROW = b"-9999   " * DAYS
col = pl.col


def months(files: list[str], elements: list[str], how: str) -> pl.DataFrame:
    """Return a row for each station and month, with each element's days as bytes."""
    line = col("line").cast(pl.Binary)
    parts = {"key": line.bin.slice(0, 17), "element": line.bin.slice(17, 4), "days": line.bin.slice(21, 8 * DAYS)}
    rows = pl.scan_lines(files, name="line").select(**parts)
    rows = rows.filter(col("element").is_in([name.upper().encode() for name in elements])).collect().lazy()
    first, *others = (
        rows.filter(col("element") == name.upper().encode()).select("key", col("days").alias(name)) for name in elements
    )
    for other in others:
        first = first.join(other, on="key", how=how, coalesce=True)
    return first.with_columns(col(elements).fill_null(NO_ROW)).collect(engine="in-memory")


def value(word: pl.Expr) -> pl.Expr:
    """Return a day's value, or null if it is missing or flagged."""
    last_four = (word // 256).cast(pl.UInt32, wrap_numerical=True)
    digits = last_four & ((last_four & 0x10101010) // 16 * 15)
    pairs = (digits * 10 + digits // 256) & 0x00FF00FF
    size = ((pairs & 0xFF) * 100 + pairs // 65536).cast(pl.Int16, wrap_numerical=True)
    start = (word & 0x00FF0000000000FF) - 0x0020000000000000
    size += (start == ord("1")).cast(pl.Int16) * 10000
    sign = 1 - 2 * ((last_four & 0x0F0F0F0F) != digits).cast(pl.Int16)
    return pl.when((start == ord(" ")) | (start == ord("1"))).then(size * sign)


def days(table: pl.DataFrame, elements: list[str]) -> pl.LazyFrame:
    """Return 31 rows for each month, with a column for each element."""
    words = table.select(col(elements).bin.reinterpret(dtype=pl.Array(pl.UInt64, DAYS)).explode(empty_as_null=False))
    return words.lazy().select(value(col(name)).alias(name) for name in elements)


def by_month(values: pl.Expr) -> pl.Expr:
    return values.reshape((-1, DAYS))


def ranges(files: list[str]) -> pl.DataFrame:
    table = months(files, ["tmax", "tmin"], "inner")
    spread = days(table, ["tmax", "tmin"]).select(t_range=(col("tmax") - col("tmin")).fill_null(-32768))
    widest = spread.collect(engine="streaming").select(by_month(col("t_range")).arr.max())
    rows = widest.with_columns(station_id=table["key"].bin.slice(0, 11).cast(pl.String))
    return rows.group_by("station_id").agg(col("t_range").max()).filter(col("t_range") > -32768)


def possible(values: pl.LazyFrame) -> pl.LazyFrame:
    values = values.select(
        *(pl.when(col(name).is_between(-900, 600)).then(name) for name in ("tmax", "tmin")),
        pl.when(col("prcp").is_between(0, 18288) & (col("prcp") != 9999)).then("prcp"),
    )
    in_order = (col("tmax") >= col("tmin")).fill_null(True)
    values = values.with_columns(pl.when(in_order).then(name) for name in ("tmax", "tmin"))
    return values.with_columns(dtr=col("tmax") - col("tmin"))


def totals(files: list[str]) -> pl.LazyFrame:
    table = months(files, ["tmax", "tmin", "prcp"], "full")
    values = possible(days(table, ["tmax", "tmin", "prcp"])).collect(engine="streaming").rechunk()
    powers = pl.Series([1 << day for day in range(DAYS)], dtype=pl.UInt32).to_frame().select(pl.all().implode())
    bits = pl.lit(powers.to_series().list.to_array(DAYS))
    names = values.columns
    sums = values.lazy().select(
        *(by_month(col(name).fill_null(0)).arr.sum().alias(f"{name}_sum") for name in names),
        *((by_month(col(name).is_not_null().cast(pl.UInt32)) * bits).arr.sum().alias(f"{name}_bits") for name in names),
        frost_days=by_month((col("tmin") < 0).fill_null(False).cast(pl.UInt8)).arr.sum(),
        summer_days=by_month((col("tmax") > 250).fill_null(False).cast(pl.UInt8)).arr.sum(),
        txx=by_month(col("tmax").fill_null(-900)).arr.max(),
        tnn=by_month(col("tmin").fill_null(600)).arr.min(),
        rx1day=by_month(col("prcp").fill_null(0)).arr.max(),
    )
    key = col("key").cast(pl.String)
    places = table.select(
        station_id=key.str.slice(0, 11),
        year=key.str.slice(11, 4).cast(pl.Int32),
        month=key.str.slice(15).cast(pl.Int32),
    )
    length = pl.date("year", "month", 1).dt.days_in_month().cast(pl.Int32)
    rows = places.hstack(sums.collect(engine="in-memory")).lazy().with_columns(length=length)
    rows = rows.with_columns(col(f"{name}_bits").bitwise_count_ones().alias(f"{name}_days") for name in names)
    rows = rows.filter(col("tmax_days") + col("tmin_days") + col("prcp_days") > 0)
    return rows.with_columns(is_complete(name).alias(f"has_{name}") for name in names).collect().lazy()


def is_complete(name: str) -> pl.Expr:
    every_day = pl.lit(2, pl.Int64).pow(col("length")) - 1
    gaps = every_day - col(f"{name}_bits")
    five_in_a_row = gaps & gaps // 2 & gaps // 4 & gaps // 8 & gaps // 16
    return (col("length") - col(f"{name}_days") <= 10) & (five_in_a_row == 0)


def summaries(files: list[str]) -> list[pl.DataFrame]:
    rows, has_every_prcp = totals(files), col("prcp_days") == col("length")
    monthly = rows.select(
        "station_id",
        "year",
        "month",
        *(
            pl.when(f"has_{name}").then(col(f"{name}_sum") / col(f"{name}_days") / 10).alias(name)
            for name in ("tmax", "tmin")
        ),
        pl.when(has_every_prcp).then(col("prcp_sum") / 10).alias("prcp"),
        *(f"{name}_days" for name in ("tmax", "tmin", "prcp")),
    )
    years = rows.group_by("station_id", "year").agg(
        col("^.*_(sum|days)$").sum(),
        col("^has_.*$").sum() == 12,
        col("txx", "rx1day").max(),
        col("tnn").min(),
        every_prcp=has_every_prcp.sum() == 12,
    )
    annual = years.select(
        "station_id",
        "year",
        *(
            pl.when(f"has_{name}").then(col(f"{name}_sum") / col(f"{name}_days") / 10).alias(name)
            for name in ("tmax", "tmin", "dtr")
        ),
        pl.when("every_prcp").then(col("prcp_sum") / 10).alias("prcp"),
        pl.when("has_tmin").then("frost_days"),
        pl.when("has_tmax").then("summer_days"),
        pl.when("has_tmax").then(col("txx") / 10),
        pl.when("has_tmin").then(col("tnn") / 10),
        pl.when("has_prcp").then(col("rx1day") / 10),
    )
    return pl.collect_all([monthly, annual], engine="in-memory")


def batches(folder: str) -> Iterator[list[str]]:
    files = sorted(glob.glob(f"{folder}/*.dly"))
    return (files[first : first + FILES_AT_ONCE] for first in range(0, len(files), FILES_AT_ONCE))


if sys.argv[1] == "ranges":
    pl.concat(map(ranges, batches(sys.argv[2]))).write_parquet("polars-ranges.parquet")
else:
    results = zip(*map(summaries, batches(sys.argv[2])), strict=True)
    for period, parts in zip(("monthly", "annual"), results, strict=True):
        pl.concat(parts).write_parquet(f"polars-{period}.parquet", compression="snappy")
