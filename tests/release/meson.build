# Programs that were written against the release, and runs that it saved.
