"""The file suffixes of tables, which may be followed by `.gz`."""

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
RECORD_SUFFIXES = (".parquet", *JSON_SUFFIXES)
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst")  # whole endings
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *RECORD_SUFFIXES, *WORKBOOK_SUFFIXES)
