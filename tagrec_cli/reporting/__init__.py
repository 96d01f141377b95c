"""Tables, figures and an HTML page, derived from the files of results directories."""
