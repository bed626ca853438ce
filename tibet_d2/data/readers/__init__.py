"""One reader for each form of labels. All of them end in ``records.assemble``."""
