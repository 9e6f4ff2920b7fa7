"""The paper's door maze."""
