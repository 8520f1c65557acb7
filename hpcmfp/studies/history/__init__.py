"""`study = "history_match"`: waves of runs, emulators and cuts, then a forecast."""
