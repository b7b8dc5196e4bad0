"""Taking existing prompts apart into profiles and fragments, without changing a byte."""
