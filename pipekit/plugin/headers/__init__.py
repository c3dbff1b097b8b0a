"""Finding the records in a CSV file or a sheet, below its title and header, among its totals."""
