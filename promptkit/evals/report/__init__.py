"""The store, read for people: a dashboard in one HTML file, and a table for a README."""

from promptkit.evals.report.page import write_report
from promptkit.evals.report.summary import Report, read_report, results_table

__all__ = ["Report", "read_report", "results_table", "write_report"]
