"""Reads tables from text files, workbooks, Parquet and data frames, as people save them."""
