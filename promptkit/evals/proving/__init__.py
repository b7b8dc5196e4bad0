"""`promptkit prove`: from an edit to the proofs that the gate reads."""
