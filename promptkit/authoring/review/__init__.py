"""Reports that change nothing: what a project holds, what it costs, and what changed."""
