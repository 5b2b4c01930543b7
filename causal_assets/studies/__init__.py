"""Each kind of study, joining corpora, engine, methods, judges and store."""
