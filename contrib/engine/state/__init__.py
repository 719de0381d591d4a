"""What lies in `.greenpipe/`: the journal, the stamps of files, and the locks of runs."""
