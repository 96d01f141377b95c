"""Input and output of tables: reading, schema inference, `init`, encoding and split export."""
