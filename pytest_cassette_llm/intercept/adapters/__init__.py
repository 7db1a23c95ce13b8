"""Each module here patches one library. Nothing else in the package imports an HTTP library."""
