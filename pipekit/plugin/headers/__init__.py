"""Finding the records in a grid of cells, between its title, its header and its totals."""
