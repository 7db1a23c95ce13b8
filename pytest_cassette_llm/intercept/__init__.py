"""One module for each HTTP library. Nothing else in the package imports one."""
