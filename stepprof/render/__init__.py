"""One module or package for each output. Each draws whatever sections a report has."""
