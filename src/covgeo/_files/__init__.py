"""Tables, arrays and saved models on disk."""
