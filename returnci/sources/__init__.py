"""One source of models a file, and the readers that they share."""
