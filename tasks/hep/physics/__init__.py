"""The science: plain functions over arrays and files. Tasks import these only while they run."""
