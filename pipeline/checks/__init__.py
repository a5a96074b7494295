"""Great Expectations suites over the clean tables and the samples."""
