"""Reading runs, statistics, figures, tables and videos."""
