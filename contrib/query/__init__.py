"""func_adl queries over ROOT and Parquet files. Importing this loads no numeric library."""
