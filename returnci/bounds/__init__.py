"""One method a file. Each takes a `Problem` and a `Question`, and gives an `Interval`."""
