"""What `classify`, `cluster` and `distances` do with files of trials."""
