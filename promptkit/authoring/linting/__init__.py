"""Finding mistakes that assemble without an error."""
