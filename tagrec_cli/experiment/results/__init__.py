"""The results table of a run, and the files of a results directory."""
