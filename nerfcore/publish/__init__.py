"""What a user takes away: tables, plots, the report, and a model to view, render and export."""
