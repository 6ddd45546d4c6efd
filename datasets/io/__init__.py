"""From bytes to a table of cells: delimited text, Excel, Parquet and AnnData."""
