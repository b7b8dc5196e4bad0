"""LintFinding mistakes that assemble without an error."""
