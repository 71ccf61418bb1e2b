"""Reads tables from text files, workbooks, statistics files, Parquet and data frames.

A cell takes this way:

1. `formats.py` tells the file's format, whose own module opens it as a `Sheet`: the columns'
   names, and the rows in blocks. In text and workbooks, `layout.py` first finds the header.
2. `reader.py` hands the blocks, less the rows that `totals.py` skips, to one `ColumnReader` for
   each column (`column.py`), which keeps the cells in one of the `stores.py`.
3. `inference.py` decides whether a column holds numbers, dates or text. A `Notation`
   (`notation.py`) then parses its cells, with the parsers of `values.py` and `marks.py`.
4. `assumptions.py` writes a `Note` on whatever was taken for granted.
"""
