"""The .grove snapshot: a zip archive of a manifest and Parquet tables."""

FORMAT = "perfgrove snapshot"
VERSION = 1
MANIFEST = "perfgrove.json"
ROW_GROUP_RUNS = "row_group_runs"
"""The optional manifest entry with the first run of each row group of `data`."""
