"""Tables of any format as Arrow columns, and the role of each column."""
